package record

import "time"

// IDMemory has the fields of oncelog.IDMemory, named as HTTP and the command line print them.
type IDMemory struct {
	Stored          time.Time `json:"stored,omitzero"`
	TombstoneStored time.Time `json:"tombstone_stored,omitzero"`
	InTransaction   bool      `json:"in_transaction,omitzero"`
}

// Remembered reports whether the topic drops an event or a tombstone with the ID.
func (m IDMemory) Remembered() bool { return !m.Stored.IsZero() || !m.TombstoneStored.IsZero() }
