"""The commands `dp` and `dp-export`: they parse, call and print."""

__all__: list[str] = []
