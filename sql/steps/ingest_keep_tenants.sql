-- A row of {kind} that was given a tenant when it was first loaded has it again, whatever has been loaded since.
update staged_{kind} as staged
set tenant = stored.tenant
from {stored} as stored
where staged.tenant = '' and stored.tenant <> '' and stored.fingerprint = staged.fingerprint
    and stored.id = row_id(staged.id, staged.fingerprint, staged.occurrence)
