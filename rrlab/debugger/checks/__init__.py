"""Checks on request. Each reads a block's trace and reports to a FindingLog."""
