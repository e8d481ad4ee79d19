"""All SQL lives here. A module holds one area's tables and queries; callers own the transaction."""
