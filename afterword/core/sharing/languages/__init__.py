"""Model-written word lists, one file a language. `afterword.core.sharing.language` says what each key is for."""
