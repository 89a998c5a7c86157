"""Every operator at the sizes of real models, timed and checked against float64."""
