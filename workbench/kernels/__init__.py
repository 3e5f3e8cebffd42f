"""How a kernel computes: its steps in order, its sums, and its WGSL text."""
