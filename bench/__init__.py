"""Times Tilewright against its rivals. README.md in this folder says how to run and extend it."""
