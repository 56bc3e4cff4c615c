"""`python -m vc_rcnn_d2` is `vc-rcnn`, for a checkout that is not installed."""

from .cli import main

if __name__ == "__main__":
    main()
