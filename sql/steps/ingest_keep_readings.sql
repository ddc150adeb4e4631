-- The whole file is being read. Its sightings start again; if its bytes are the same, so that only the options can
-- differ, they first become its earlier readings, which ingest_replace_readings.sql replaces.
delete from store.hot_sightings where file = earlier_readings(getvariable('file')) and not getvariable('same_table');

insert into store.hot_sightings (file, fingerprint)
select earlier_readings(file), fingerprint
from store.hot_sightings
where file = getvariable('file') and getvariable('same_table')
except
select file, fingerprint from store.hot_sightings where file = earlier_readings(getvariable('file'));

delete from store.hot_sightings where file = getvariable('file');
