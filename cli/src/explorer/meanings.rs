//! What the common events mean, and what usually helps.

use waitscope::model::EventName;

use crate::output::human;

/// For an event, or else for its class. Versions differ in the case of a name.
pub fn of(event: &EventName) -> Option<[&'static str; 2]> {
    let find = |name: String| MEANINGS.iter().find(|it| it.0.eq_ignore_ascii_case(&name));
    find(human::event(event)).or_else(|| find(format!("{}:*", event.class))).map(|it| [it.1, it.2])
}

const MEANINGS: &[(&str, &str, &str)] = &[
    (
        "CPU*",
        "Time in which PostgreSQL reported no wait. The process ran, or stood in the kernel's run queue.",
        "If the run queue is high, more cores or fewer sessions at once. Otherwise a better plan or an index for the heaviest query.",
    ),
    (
        "Lock:transactionid",
        "A session wants a row that another transaction has changed or locked, and waits for that transaction to end.",
        "Open the lock incident or the table below. Commit sooner, do the contended update last, or spread a hot counter over several rows.",
    ),
    (
        "Lock:tuple",
        "A session is in the queue for a row, behind others that want it too.",
        "The cause is whoever holds the row: see the lock incident. Fewer sessions on one row, or SKIP LOCKED for a work queue.",
    ),
    (
        "Lock:relation",
        "A session waits for a lock on a table or an index. Usually a schema change waits for an old transaction, and all others queue behind the change.",
        "End the transaction at the root of the lock incident. Run migrations with a lock_timeout, and set idle_in_transaction_session_timeout.",
    ),
    (
        "Lock:extend",
        "Only one process at a time can make a table or an index longer.",
        "Look for slow extensions or writes on that disk. Partition a table that very many sessions insert into.",
    ),
    (
        "Lock:advisory",
        "A session waits for a lock that the application defined.",
        "See who held it in the lock incident. Hold it for less, or use the pg_try_ functions.",
    ),
    (
        "Lock:virtualxid",
        "A command such as CREATE INDEX CONCURRENTLY waits for all older transactions to end.",
        "Find the long transaction in the lock incident, and end it.",
    ),
    (
        "Lock:*",
        "A session waits for a lock that another transaction holds.",
        "Open the lock incident below, and start from its root.",
    ),
    (
        "IO:DataFileRead",
        "A block of a table or an index was not in shared_buffers. Microseconds mean that the kernel had it; milliseconds mean the disk.",
        "See which relation below. An index that spares a scan, less bloat, or more memory.",
    ),
    (
        "IO:AioIoCompletion",
        "A process waits for a read that it started earlier, as in a scan or a vacuum.",
        "Read less, as for DataFileRead. If the disk has room, raise io_workers or effective_io_concurrency.",
    ),
    (
        "IO:DataFileWrite",
        "A changed block goes to its file. The checkpointer and the background writer should do this; a client does when it finds no clean buffer.",
        "If clients do much of it, more shared_buffers or a busier background writer.",
    ),
    (
        "IO:DataFileSync",
        "Changed files are forced to the disk, mostly at the end of a checkpoint.",
        "Rarer and longer checkpoints: raise max_wal_size and checkpoint_timeout.",
    ),
    (
        "IO:DataFileFlush",
        "The kernel is told to start writing changed blocks. This waits when the disk's queue is full.",
        "A disk that takes more writes, or checkpoints that are spread out further.",
    ),
    (
        "IO:DataFileExtend",
        "A table or an index grows.",
        "Ordinary during a load. Otherwise, vacuum often enough that old space is used again.",
    ),
    (
        "IO:WALSync",
        "The log is forced to the disk, which each commit needs.",
        "Fewer and larger transactions, a disk with quicker syncs, or synchronous_commit = off for work that may be lost in a crash.",
    ),
    (
        "IO:WALWrite",
        "The log is handed to the kernel.",
        "Write less of it: fewer indexes, rarer checkpoints, wal_compression.",
    ),
    (
        "IO:WALInitSync",
        "A new file of the log is made, because no old one was ready for reuse.",
        "Raise min_wal_size, and check that archiving and replication slots keep up.",
    ),
    (
        "IO:BufFileWrite",
        "A sort or a hash did not fit work_mem, and goes to a temporary file.",
        "More work_mem for that query alone, or an index that gives the order.",
    ),
    (
        "IO:BufFileRead",
        "A sort or a hash that did not fit work_mem is read back from its temporary file.",
        "More work_mem for that query alone, or an index that gives the order.",
    ),
    (
        "IO:*",
        "A process waits for a file.",
        "If the single waits are long, look at the disk. If they are many, look at the query.",
    ),
    (
        "LWLock:WALWrite",
        "One process at a time writes and syncs the log, and the others wait for it.",
        "Whatever helps the log's syncs: fewer commits, or a quicker disk.",
    ),
    (
        "LWLock:WALInsert",
        "Sessions compete to copy their records into the log's buffers.",
        "Write less log, or with fewer sessions at once. Check that wal_buffers is not tiny.",
    ),
    (
        "LWLock:BufferContent",
        "Sessions compete for one page, such as the last leaf of an index on a rising key, or a page of hot rows.",
        "Fewer sessions on that page: spread the keys, drop an index, or lower the fillfactor.",
    ),
    (
        "LWLock:BufferMapping",
        "Sessions compete to find blocks in shared_buffers, or to replace them.",
        "Touch fewer blocks, or give them more shared_buffers.",
    ),
    (
        "LWLock:LockManager",
        "Statements take more locks than a session can keep for itself, as with many partitions or indexes, or many sessions queue at once.",
        "Prepared statements, partitions that are pruned at planning, and fewer indexes.",
    ),
    (
        "LWLock:ProcArray",
        "Sessions compete to take snapshots and to end transactions.",
        "Fewer connections, through a pool, and fewer tiny transactions.",
    ),
    (
        "LWLock:SubtransSLRU",
        "A transaction has more than 64 subtransactions, so everyone has to look them up.",
        "Fewer savepoints and EXCEPTION blocks in one transaction, and no long transaction beside them.",
    ),
    (
        "LWLock:MultiXactOffsetSLRU",
        "Many transactions share locks on the same rows, usually through foreign keys.",
        "Fewer sessions that refer to one parent row at once, and vacuum that table.",
    ),
    (
        "LWLock:*",
        "Processes compete for a structure in shared memory. These waits also grow when the holder has lost its processor.",
        "Check the run queue first. Fewer sessions at once usually helps.",
    ),
    (
        "IPC:SyncRep",
        "A commit waits for a synchronous standby to confirm it.",
        "Check that standby's network and disk in pg_stat_replication.",
    ),
    (
        "IPC:BufferIO",
        "Another process is reading or writing the block that this one wants.",
        "Whatever helps those reads. Often many sessions scan the same cold table.",
    ),
    (
        "IPC:*",
        "A process waits for another, as a parallel query's leader does for its workers.",
        "Slice by process, and see what the other one was doing.",
    ),
    (
        "Client:ClientRead",
        "In the middle of a statement, the server waits for the client to send more, as in COPY. Idle time is not counted here.",
        "Look at the client and the network.",
    ),
    (
        "Client:ClientWrite",
        "The client does not take its results as quickly as they are made.",
        "Fetch fewer rows, or look at the client and the network.",
    ),
    (
        "Timeout:PgSleep",
        "The statement called pg_sleep.",
        "It does no harm unless its transaction holds locks meanwhile.",
    ),
    (
        "Timeout:VacuumDelay",
        "A vacuum pauses to keep within its cost limit.",
        "If it must finish sooner, raise vacuum_cost_limit or lower vacuum_cost_delay.",
    ),
    (
        "BufferPin:*",
        "A vacuum, or a standby's replay, needs a page that another session is still reading.",
        "End the long query or the open cursor on that table.",
    ),
    (
        "Extension:*",
        "An extension waits, such as a foreign data wrapper for its remote server.",
        "Slice by query, and look at what that one calls.",
    ),
];
