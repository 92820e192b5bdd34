"""Row tables: the results of single records, many to a file.

New rows go into the `journal`, and are sealed into packs, which are ordinary items. The `index` says
where in which pack a key is, and can be rebuilt from them. `tables` is the way in.
"""
