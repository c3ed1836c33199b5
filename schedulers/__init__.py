"""Task mixing and learning-rate schedules, as pure arithmetic."""
