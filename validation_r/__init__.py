"""Parity with R: live where R has the package, and against its recorded answers elsewhere."""
