package oncelog

import (
	"log/slog"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/backend/embedded"
	"github.com/oncelog/oncelog/internal/node"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// Options adjust a Store. The zero value is the safe default.
type Options struct {
	// SyncNever acknowledges a write before it is synced, like Kafka by default. A killed
	// process still loses nothing, but a power cut can lose the newest writes.
	SyncNever bool
	// MaxDiskBytes refuses appends once segments, the journal and IDs together take this
	// much. The default is no limit but the disk's.
	MaxDiskBytes int64
	// Settings are node settings and topic defaults by Kafka's names, such as
	// "num.partitions" or "log.retention.ms". See docs/settings.md.
	Settings map[string]string
	// Logger gets warnings and the errors of background work. The default discards them.
	Logger *slog.Logger
}

// Store holds topics, cursors and ID sets. It is a data directory that [Open] has opened, a
// server in this process, or a server or cluster that package client has dialed.
type Store struct{ backend backend.Store }

// NewStore is how packages server and client make their Stores. Other modules have no backend to give it.
func NewStore(b backend.Store) *Store { return &Store{b} }

// Open opens a data directory, creating it if need be, and recovers whatever was
// acknowledged before a crash. opts may be nil. It fails with [ErrLocked] if another
// Store or a server has the directory, and refuses that of a cluster's member.
func Open(dir string, opts *Options) (*Store, error) {
	if opts == nil {
		opts = new(Options)
	}
	parsed, err := settings.ParseBroker(opts.Settings)
	if err != nil {
		return nil, err
	}
	opened, err := embedded.Open(node.Config{
		Dir: dir, Settings: &parsed, Log: opts.Logger, SyncNever: opts.SyncNever, MaxDiskBytes: opts.MaxDiskBytes,
	})
	if err != nil {
		return nil, err
	}
	return NewStore(opened), nil
}

// Close finishes the appends under way, ends readers with [ErrClosed] and releases the
// directory or the connections. It may be called again. On the Store that a server.Server
// returns it does nothing: close the server.
func (s *Store) Close() error { return s.backend.Close() }
