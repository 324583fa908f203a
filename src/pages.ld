/*
 * Adds to the linker's own layout of the shared library, so that a forked process faults in few of its pages.
 *
 * The kernel maps code 64 kB at a time, and copies data a page at a time. Most patterns name modules, so new code
 * finds its own place. A function is named where its module has code of both kinds.
 * A pattern that matches nothing only costs a fault, which `make bench` shows.
 */

/* `waitscope?writer` matches a module, and a prefix of the C API. The first pattern to match a function takes it. */
SECTIONS {
    .text.seldom : {
        *(.text.*waitscope?segment?create* .text.*waitscope?segment?files* .text.*waitscope?segment?plan*)
        *(.text.*waitscope?segment?offers* .text.*waitscope?segment?query_reading* .text.*waitscope?segment?time_namespace*)
        *(.text.*waitscope?segment*read_totals* .text.*waitscope?segment*timeline* .text.*waitscope?clock*monotonic_offset*)
        *(.text.waitscope_segment_notice .text.waitscope_segment_count_cpu)
        *(.text.*waitscope?segment?store*create* .text.*waitscope?segment*4open* .text.*waitscope?calls?got*plan*)
        *(.text.waitscope_segment_*_trace .text.waitscope_segment_next_warning .text.waitscope_segment_sweep)
        *(.text.*waitscope?segment?relations* .text.*waitscope?format?reports*Words* .text.*waitscope?format?reports*decode*)
        *(.text.*waitscope?segment?reset* .text.waitscope_segment_create .text.*waitscope?calls*executable*)
    }
    /* What a session runs, from attaching to leaving. */
    .text.session : ALIGN(64K) {
        *(.text.*waitscope?writer* .text.*waitscope..writer* .text.*waitscope?hook*)
        *(.text.waitscope_begin .text.waitscope_end .text.waitscope_execution* .text.*waitscope_statement*)
        *(.text.*waitscope?capi*handles* .text.*waitscope?capi?status* .text.*drop_in_place*waitscope..error*)
        *(.text.*waitscope?clock* .text.*waitscope?format* .text.*waitscope?histogram*)
        *(.text.*waitscope?calls* .text.*waitscope?scheduler* .text.*waitscope?postgres?files*)
        *(.text.*waitscope?segment*)
        /* The little of std and libc that it uses and that is not inlined. */
        *(.text.*__rust_*alloc* .text.*__rdl_* .text.*core..any..Any* .text)
        *(.text.*3std*4once* .text.*3std*once_lock* .text.*3std*4time* .text.*3std7process2id*)
    }
} INSERT AFTER .text;

/* All small variables fit one page, with the first entry of a table. The rest of the tables is seldom touched. */
SECTIONS {
    .data.session : ALIGN(4K) { *(.data.*waitscope*) }
} INSERT BEFORE .data;
SECTIONS {
    .bss.tables (NOLOAD) : { *(.bss.writers) *(.bss.handles) *(.bss.files) }
} INSERT AFTER .bss;

/* The library has nothing to do at exit, and is never unloaded. */
SECTIONS {
    /DISCARD/ : { *(.fini_array) }
} INSERT AFTER .bss;
