"""Studies and their sweeps. A sweep trains, exports and reports, so it stands above all three."""
