"""Why a GPU was idle."""
