#!/usr/bin/env python
"""The same as `vc-rcnn extract`; see --help."""

import sys

from vc_rcnn_d2.cli import main

if __name__ == "__main__":
    main(["extract", *sys.argv[1:]])
