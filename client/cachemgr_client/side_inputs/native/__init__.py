"""What native code and child programs read, as the C library of `src/` reports it.

`library` loads it once it is needed, `routing` hands each event to the observers that it belongs to,
and `reads` and `children` turn events into side inputs. `reach` stands in where it was not built.
"""
