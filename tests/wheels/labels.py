"""labels.py write|compare: makes a model and scans in the current folder, or checks a wheel's labels for them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

import numpy as np
import SimpleITK

import scan_support

ENDINGS = "nii.gz", "nrrd"


def read(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


if sys.argv[1] == "write":
    scan_support.write_model()
    SimpleITK.WriteImage(SimpleITK.ReadImage(scan_support.write_scan("scan-é.nii.gz")), "scan-é.nrrd")
else:
    for ending in ENDINGS:
        scan_support.succeed(f"segment -i scan-é.{ending} -o source.{ending} {scan_support.QUICK}")
        ours, expected = read(f"wheel-é.{ending}"), read(f"source.{ending}")
        scan_support.assert_same_labels(ours, expected)
        print(f"{ending}: {np.mean(ours == expected):.4%} of the labels are those of the source build")
