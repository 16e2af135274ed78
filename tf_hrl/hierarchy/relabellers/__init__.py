"""Relabellers edit each batch that an off-policy level samples."""
