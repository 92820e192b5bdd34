"""Makes side inputs of the files that were loaded before a step, into memory that the step may use."""

import os

from cachemgr_client import early_reads
from cachemgr_client.file_digests import stamp_of
from cachemgr_client.side_inputs import holders, places, probes
from cachemgr_client.side_inputs.native.reach import packages_of
from cachemgr_client.side_inputs.watch import Watch


def enter_preloaded(watch: Watch) -> None:
    if not early_reads.files:
        return
    owners = [code for code, keeps in watch.holders.items() if keeps]
    libraries = {name for code in watch.holders for name in packages_of(code) if holders.may_cache(name)}
    loaded = {
        path: status
        for owner in (*owners, *libraries)
        for path, status in list(early_reads.files.get(owner, {}).items())
        if not places.is_noise(path)
    }
    # What the step itself has read is counted already, and record by record.
    seen = {os.path.abspath(side.name) for side in holders.remembered(watch.holders)} if loaded else set()
    for path in loaded.keys() - seen:
        name = places.portable(path)
        if not os.path.isfile(path) or (probes.FILE, name) in watch.shared.findings.digests:
            continue  # one that has gone was temporary
        if stamp_of(os.stat(path)) != stamp_of(loaded[path]):
            watch.shared.findings.unstorable = holders.changed_since_loaded(name)
        elif not watch.is_exempt(probes.FILE, name):
            watch.shared.findings.add([watch.shared.look(probes.FILE, name)])
