"""What a model and its features know: probes, figures, the report, the ablation and the demo."""
