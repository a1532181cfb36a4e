package engine

import (
	"cmp"
	"errors"
	"log/slog"
	"runtime"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// Config is what a driver is opened with. Only Dir and Factory are required.
type Config struct {
	FS vfs.FS // the default is vfs.OS()
	// Dir is the data directory, which the caller has created and locked.
	// The driver keeps its own files in Dir/journal.
	Dir     string
	Factory shard.Factory
	NodeID  shard.NodeID // the default is 1
	// SyncNever acknowledges an entry once it is written. The journal is still synced
	// within MarkAfter of going idle, and before any checkpoint or deletion.
	SyncNever bool
	Log       *slog.Logger // the default discards
	Clock     shard.Clock  // the default is the system's
	// Timekeeper, if set, is read in place of Clock. The default takes Clock at its word.
	Timekeeper shard.Timekeeper
	// Rules is the version of the rules that this build applies. The default is RulesNewest.
	Rules uint16
	// RulesInForce is the version that RecordRules was last given. The default is Rules1.
	RulesInForce uint16
	// RecordRules durably notes that a newer version is in force, before anything is stored by it.
	RecordRules func(rules uint16) error

	// JournalBytesMax caps the journal; proposals wait at the cap, and checkpoints
	// begin at half of it. The default is 512 MiB and the least is 64 KiB.
	JournalBytesMax int64
	// BatchBytesMax is the size at which a batch takes no more proposals.
	// The default is 1.5 MiB, or an eighth of the journal if that is less. With the proposal
	// that takes it past this size, a batch then usually fits a buffer of 2 MiB.
	BatchBytesMax int
	// StageBytesMin is how much a shard must have in a batch to stage it, so that the journal takes
	// only references. The default is 192 KiB, below which one sync for all shards is faster. Negative is never.
	StageBytesMin int
	// Appliers is how many shards may be applied at once. The default is one for each processor
	// but two, or for every second one if that is more, up to 64.
	Appliers int
	// CheckpointEvery is how often shards with new entries are checkpointed. The default is a minute.
	CheckpointEvery time.Duration
	// ScrubEvery is how long an applied entry may stay in the journal's files. The default is an hour.
	ScrubEvery time.Duration
	// MarkAfter is how often an idle journal records that its last write was synced, so
	// that damage to that write is not taken for a torn tail. The default is 200 ms.
	MarkAfter time.Duration
	// StuckAfter is how long a shard's checkpoint may take before the others go on
	// without it. The default is 10 s.
	StuckAfter time.Duration
}

// WithDefaults returns c with its empty fields filled in.
func (c Config) WithDefaults() (Config, error) {
	if c.Dir == "" || c.Factory == nil {
		return c, errors.New("engine: Config needs a Dir and a Factory")
	}
	if c.FS == nil {
		c.FS = vfs.OS()
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	if c.Clock == nil {
		c.Clock = shard.SystemClock()
	}
	if c.Timekeeper == nil {
		c.Timekeeper = trustingTimekeeper{c.Clock}
	}
	c.NodeID = cmp.Or(c.NodeID, 1)
	c.Rules, c.RulesInForce = cmp.Or(c.Rules, shard.RulesNewest), cmp.Or(c.RulesInForce, shard.Rules1)
	if err := shard.Admit(c.NodeID, c.Rules, c.RulesInForce); err != nil {
		return c, err
	}
	if c.RecordRules == nil {
		c.RecordRules = func(uint16) error { return nil }
	}
	c.JournalBytesMax = max(cmp.Or(c.JournalBytesMax, 512<<20), 64<<10)
	c.BatchBytesMax = cmp.Or(c.BatchBytesMax, int(min(1536<<10, c.JournalBytesMax/8)))
	c.Appliers = cmp.Or(c.Appliers, min(max(runtime.GOMAXPROCS(0)-2, runtime.GOMAXPROCS(0)/2, 1), appliersMax))
	c.StageBytesMin = cmp.Or(c.StageBytesMin, 192<<10)
	c.CheckpointEvery = cmp.Or(c.CheckpointEvery, time.Minute)
	c.ScrubEvery = cmp.Or(c.ScrubEvery, time.Hour)
	c.MarkAfter = cmp.Or(c.MarkAfter, 200*time.Millisecond)
	c.StuckAfter = cmp.Or(c.StuckAfter, 10*time.Second)
	return c, nil
}

// NewEnv returns the environment of a shard's machine.
func (c Config) NewEnv(spec shard.Spec, self shard.Replica, router shard.Router) shard.Env {
	return shard.Env{Spec: spec, FS: c.FS, Dir: spec.Path(c.Dir), Self: self, Router: router, Log: c.Log.With("shard", uint64(spec.ID))}
}
