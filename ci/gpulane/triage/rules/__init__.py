"""The built-in rules, as TOML files, and the code that loads them."""
