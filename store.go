package oncelog

import (
	"log/slog"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/bridge"
	"github.com/oncelog/oncelog/internal/broker"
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

// Store is an open data directory.
type Store struct {
	b     *broker.Broker
	owner bool
}

func init() {
	bridge.NewStore = func(b *broker.Broker) any { return &Store{b: b} }
}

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
	b, err := broker.Open(broker.Config{
		Dir: dir, Settings: &parsed, Log: opts.Logger, SyncNever: opts.SyncNever, MaxDiskBytes: opts.MaxDiskBytes,
	})
	if err != nil {
		return nil, err
	}
	return &Store{b: b, owner: true}, nil
}

// Close finishes the appends under way, ends readers with [ErrClosed] and releases the
// directory. It may be called again. On a server's Store it does nothing: close the server.
func (s *Store) Close() error {
	if !s.owner {
		return nil
	}
	return s.b.Close()
}
