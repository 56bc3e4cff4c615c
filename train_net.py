#!/usr/bin/env python
"""The same as `vc-rcnn train`; see --help."""

import sys

from vc_rcnn_d2.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
