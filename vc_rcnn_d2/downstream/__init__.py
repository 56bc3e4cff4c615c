"""Reference captioning and VQA models, to find out whether a feature store helps them.

Shapes throughout: B texts, R regions, T words, D the feature width, H the hidden width.
"""
