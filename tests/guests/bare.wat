;; A policy for every slot, for what Rust cannot be made to do. Tests put instructions in place of the
;; comments that are in capitals. As it stands it behaves, and it always does for the host's trial decision.
(component
  (; IMPORTS ;)
  (core module $guest
    (memory (export "memory") 8)
    (table $table 1 funcref)
    (global $on_trial (mut i32) (i32.const 0))
    (data (i32.const 0) "bare")
    ;; The answer of `describe`: the name "bare", and nothing else.
    (data (i32.const 16) "\00\00\00\00\04\00\00\00")
    ;; The bytes from 64 stay zero: `ok`, or an empty list. Decisions answer at 128.
    (; DEFINITIONS ;)

    (func $start (; AT_INSTANTIATION ;))
    (start $start)

    ;; The trial is the first decision of the one instance that was asked to describe itself.
    (func $decided (result i32)
      (if (i32.eqz (global.get $on_trial)) (then (; IN_DECISION ;)))
      (global.set $on_trial (i32.const 0))
      (i32.const 128))

    ;; Nobody reads what the host writes, so it all goes in one place.
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))

    (func (export "describe") (result i32) (; IN_DESCRIBE ;) (global.set $on_trial (i32.const 1)) (i32.const 16))
    (func (export "configure") (param i32 i32 i32 i32) (result i32) (; IN_CONFIGURE ;) (i32.const 64))

    ;; Run at once.
    (func (export "on-event") (param i64 i32 i32 i32 i32 i32 i32 i64 i32 i64) (result i32)
      (i32.store8 (i32.const 128) (i32.const 1))
      (call $decided))

    ;; Go.
    (func (export "admit") (param i64 i32 i32 i32 i32 i32 i32 i64 i32 i32 i32) (result i32) (call $decided))

    ;; Again at once, unless it succeeded.
    (func (export "after-run") (param i64 i64) (param $outcome i32)
      (param i32 i32 i32 i64 i32 i64 i32 i64 i32 i32) (result i32)
      (i32.store8 (i32.const 128) (i32.ne (local.get $outcome) (i32.const 0)))
      (call $decided))

    ;; No member.
    (func (export "pick") (param i64 i32 i32 i32 i32 i32 i32) (result i32) (call $decided))
    (func (export "set-members") (param i32 i32) (result i32) (i32.const 64))
    (func (export "places") (result i32) (i32.const 64))
    (func (export "resume") (param i32 i32)))
  (core instance $guest (instantiate $guest))
  (alias core export $guest "memory" (core memory $memory))
  (alias core export $guest "realloc" (core func $realloc))

  (type $scope (enum "key" "group" "all"))
  (type $cause (enum "listed" "created" "changed" "metadata" "status" "related" "resync" "deleted"))
  (type $priority (enum "low" "normal" "high"))

  (type $info (record (field "name" string) (field "version" string) (field "description" string)
    (field "memo-format" u32) (field "settings-schema" (option string))))
  (func $describe (result $info) (canon lift (core func $guest "describe") (memory $memory)))
  (func $configure (param "slot" string) (param "settings" string) (result (result (error string)))
    (canon lift (core func $guest "configure") (memory $memory) (realloc $realloc)))
  (instance $setup
    (export "info" (type $info)) (export "describe" (func $describe)) (export "configure" (func $configure)))
  (export "paceline:policy/setup@1.0.0" (instance $setup))

  (type $urgency (enum "wait" "early" "fresh"))
  (type $event (record (field "now" u64) (field "cause" $cause) (field "self-caused" bool)
    (field "failures" u32) (field "early-runs" u32) (field "fresh-runs" u32)
    (field "last-run" (option u64)) (field "pending-since" (option u64))))
  (type $plan (record (field "due" u64) (field "urgency" $urgency) (field "priority" $priority)
    (field "absorbs-repeats" bool)))
  (type $verdict (variant (case "ignore") (case "run" $plan)))
  (func $on-event (param "event" $event) (result $verdict)
    (canon lift (core func $guest "on-event") (memory $memory)))
  (instance $dedup
    (export "cause" (type $cause)) (export "priority" (type $priority)) (export "urgency" (type $urgency))
    (export "event" (type $event)) (export "plan" (type $plan)) (export "verdict" (type $verdict))
    (export "on-event" (func $on-event)))
  (export "paceline:policy/dedup@1.0.0" (instance $dedup))

  (type $start (record (field "now" u64) (field "cost" u32) (field "cause" (option $cause))
    (field "priority" $priority) (field "failures" u32) (field "last-run" (option u64))
    (field "running" u32) (field "running-in-group" u32) (field "live" bool)))
  (type $pause (record (field "scope" $scope) (field "until" u64) (field "wake-on-finish" bool)
    (field "wake-on-event" bool)))
  (type $admission (variant (case "go") (case "wait" $pause) (case "never" string)))
  (func $admit (param "start" $start) (result $admission) (canon lift (core func $guest "admit") (memory $memory)))
  (instance $limit
    (export "scope" (type $scope)) (export "cause" (type $cause)) (export "priority" (type $priority))
    (export "start" (type $start)) (export "pause" (type $pause)) (export "admission" (type $admission))
    (export "admit" (func $admit)))
  (export "paceline:policy/limit@1.0.0" (instance $limit))

  (type $outcome (enum "succeeded" "waiting" "failed" "throttled" "terminal"))
  (type $run (record (field "ended" u64) (field "took" u64) (field "outcome" $outcome) (field "cost" u32)
    (field "failures" u32) (field "attempts" u32) (field "last-delay" u64) (field "hint" (option u64))
    (field "backoff-left" (option u64)) (field "live" bool) (field "replay" bool)))
  (type $timer (record (field "after" u64) (field "priority" $priority)))
  (func $after-run (param "run" $run) (result (option $timer))
    (canon lift (core func $guest "after-run") (memory $memory)))
  (instance $backoff
    (export "priority" (type $priority)) (export "outcome" (type $outcome)) (export "finished-run" (type $run))
    (export "timer" (type $timer)) (export "after-run" (func $after-run)))
  (export "paceline:policy/backoff@1.0.0" (instance $backoff))

  (type $member (record (field "name" string) (field "address" string) (field "weight" u32)
    (field "labels" (list (tuple string string)))))
  (type $request (record (field "now" u64) (field "hash-key" (option (list u8))) (field "affinity" (option u32))
    (field "any-excluded" bool)))
  (func $set-members (param "members" (list $member)) (result (result (error string)))
    (canon lift (core func $guest "set-members") (memory $memory) (realloc $realloc)))
  (func $pick (param "request" $request) (result (option u32))
    (canon lift (core func $guest "pick") (memory $memory) (realloc $realloc)))
  (func $places (result (list s64)) (canon lift (core func $guest "places") (memory $memory)))
  (func $resume (param "places" (list (option s64)))
    (canon lift (core func $guest "resume") (memory $memory) (realloc $realloc)))
  (instance $balance
    (export "member" (type $member)) (export "request" (type $request))
    (export "set-members" (func $set-members)) (export "pick" (func $pick))
    (export "places" (func $places)) (export "resume" (func $resume)))
  (export "paceline:policy/balance@1.0.0" (instance $balance)))
