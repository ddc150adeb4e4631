"""Model-written word lists, one file a language. `afterword.sharing.language` says what each key is for."""
