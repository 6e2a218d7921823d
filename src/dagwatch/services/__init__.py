"""Every read and change that a user can request, as one function that the API and the CLI both call.

A service takes a `Context` as its first argument, and declares its permission and audit entry with `@service`.
A background job that acts on a user's behalf calls the same service (see `jobs`).
"""
