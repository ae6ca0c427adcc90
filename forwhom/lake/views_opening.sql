-- The views of this forwhom lake, for plain DuckDB. forwhom rewrites this file, so keep your own views in another.
--
--   duckdb -init views.sql      from the lake's folder, wherever it has been moved
--   SET VARIABLE lake = '...';  before this file, to name the lake from anywhere else
--
-- The views read the lake at each query. In DuckDB 1, one that has no files yet stays empty until this is run again.
-- SQL cannot see locks, so a run or a night that was killed is `running` here until forwhom next writes to it.

SET VARIABLE lake = coalesce(getvariable('lake'), (SELECT '.' FROM glob('lake.json')));
CREATE OR REPLACE MACRO in_lake(path) AS coalesce(getvariable('lake'), $place) || '/' || path;

-- DuckDB 1 cannot read a pattern that matches no file, so there it has to be known which do.
SET VARIABLE lake_files = (SELECT coalesce(list(file), []) FROM glob([$folders]) WHERE version() LIKE 'v1.%');
CREATE OR REPLACE MACRO lake_parquet(pattern) AS TABLE FROM query(CASE
    WHEN version() LIKE 'v1.%' AND getvariable('lake_files') IS NULL
    THEN error('With DuckDB 1, run views.sql in each new connection.')
    WHEN version() LIKE 'v1.%' AND len([1 FOR f IN getvariable('lake_files') IF f GLOB '*' || pattern]) = 0
    THEN 'SELECT NULL AS nothing WHERE false'
    ELSE 'FROM read_parquet(in_lake(''' || pattern || '''), union_by_name = true, hive_partitioning = false'
         || if(version() LIKE 'v1.%', ')', ', allow_empty = true)')
END);

CREATE OR REPLACE MACRO lake_json(pattern) AS TABLE
    SELECT content::JSON AS doc FROM read_text(in_lake(pattern)) WHERE NOT starts_with(parse_filename(filename), '.');
CREATE OR REPLACE MACRO lake_json_rows(pattern) AS TABLE SELECT unnest(doc::JSON[]) AS doc FROM lake_json(pattern);

-- Each of these gives one JSON object for each row of the view that it is named after.
CREATE OR REPLACE MACRO lake_runs() AS TABLE
    SELECT json_merge_patch(doc, json_object('stopped_early', coalesce((doc->>'stopped_early')::BOOLEAN, false))) AS doc
    FROM lake_json('runs/*/manifest.json');
CREATE OR REPLACE MACRO lake_nights() AS TABLE FROM lake_json('nights/*.json');
CREATE OR REPLACE MACRO lake_must_pass_failures() AS TABLE
    SELECT json_merge_patch(json_object('night_id', doc->'night_id', 'suite', doc->'suite'), one) AS doc
    FROM (SELECT doc, unnest((doc->'cases')::JSON[]) AS one FROM lake_nights());
CREATE OR REPLACE MACRO lake_findings() AS TABLE
    SELECT json_merge_patch(decision, one) AS doc FROM (
        SELECT json_object('night_id', doc->'night_id', 'comparison_id', doc->'comparison_id', 'suite', doc->'suite',
                   'run_id', doc->'run_id', 'baseline_run_id', doc->'baseline_run_id',
                   'decided_at', doc->'finished_at') AS decision, unnest((doc->'findings')::JSON[]) AS one
        FROM lake_nights()
        UNION ALL
        SELECT json_object('comparison_id', doc->'comparison_id', 'suite', doc->'suite', 'run_id', doc->'new_run_id',
                   'baseline_run_id', doc->'base_run_id', 'decided_at', doc->'compared_at'),
               unnest((doc->'findings')::JSON[])
        FROM lake_json('comparisons/*/summary.json') WHERE (doc->>'night_id') IS NULL);
CREATE OR REPLACE MACRO lake_datasets() AS TABLE
    SELECT json_merge_patch(doc, json_object('current', [doc->>'benchmark', doc->>'dataset', doc->>'version'] IN (
        SELECT parse_path(filename)[-3:-2] || [content::JSON->>'version']
        FROM read_text(in_lake('datasets/*/*/current.json'))))) AS doc
    FROM lake_json('datasets/*/*/*/manifest.json');
CREATE OR REPLACE MACRO lake_baselines() AS TABLE
    SELECT json_merge_patch(doc, json_object('current', (doc->>'run_id') IS NOT NULL
        AND row_number() OVER (PARTITION BY doc->>'name' ORDER BY doc->>'pinned_at' DESC) = 1)) AS doc
    FROM lake_json('baselines/*.json');
CREATE OR REPLACE MACRO lake_overrules() AS TABLE
    SELECT json_merge_patch(doc, json_object('current', (doc->>'value') IS NOT NULL
        AND row_number() OVER (PARTITION BY doc->>'subject' ORDER BY doc->>'overruled_at' DESC) = 1)) AS doc
    FROM lake_json_rows('overrules/*.json');
CREATE OR REPLACE MACRO lake_labels() AS TABLE
    FROM (FROM lake_json_rows('labels/*.json')
          QUALIFY row_number() OVER (PARTITION BY doc->>'row_id', doc->>'rater', doc->>'field'
                                     ORDER BY doc->>'imported_at' DESC) = 1)
    WHERE (doc->>'value') IS NOT NULL
    UNION ALL
    SELECT json_merge_patch(doc, json_object(
        'part', place - 1, 'field', field, 'value', fields->field, 'row_id', doc->'overrule_id',
        'imported_at', doc->'overruled_at', 'note', doc->'reason',
        'rater', trim(regexp_replace(replace(lower(doc->>'who'), 'ß', 'ss'), '\s+', ' ', 'g'))))
    FROM (SELECT *, unnest(json_keys(fields)) AS field
          FROM (SELECT doc, unnest((doc->'labels')::JSON[]) AS fields,
                       generate_subscripts((doc->'labels')::JSON[], 1) AS place
                FROM lake_overrules() WHERE (doc->>'current')::BOOLEAN));
