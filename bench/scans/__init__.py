"""Whole scans against nnU-Net's and TotalSegmentator's own commands."""
