package shard

// Stager is a Machine that can write the bulk of an entry to its own files before the entry is
// journaled, so that the journal takes only a reference and Apply finds the bytes in place.
// Apply is always given the whole entry, and decides the same whether it was staged or not.
//
// Staged bytes may be the only copy of an acknowledged write. They must stay as they are, through
// a restart too, until Release covers them. Positions are the journal's, and only their order matters.
type Stager interface {
	// Stage is told of entries that are about to be journaled, and may stage some. It runs beside
	// the machine's other methods, one call at a time. It need not hear of every entry, and one that
	// it hears of may be replaced by another with the same index.
	Stage(s *Staging)
	// Hold is called before Restore for each reference that is about to be replayed.
	Hold(position uint64, reference []byte) error
	// Load appends the bytes that a held reference stands for. If they are not whole, it fails with fault.Damaged.
	Load(dst, reference []byte) ([]byte, error)
	// Release says that no restart will replay a reference at or before a position.
	// It is called just before a durable Checkpoint's Done.
	Release(position uint64)
}

// Staging is one shard's entries in one write of the journal.
type Staging struct {
	Entries  []StagedEntry // one that is not a command has no Op
	Position uint64        // of the end of the last
	Applied  uint64        // the index of an entry that has been applied
	BytesMin int           // less than this is not worth a sync of its own
}

// StagedEntry is an entry that Stage may stage. If it does, it sets Reference, once the
// last Omitted bytes of Data are durable.
type StagedEntry struct {
	Entry
	Omitted   int
	Reference []byte
}
