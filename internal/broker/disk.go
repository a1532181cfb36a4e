package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/disk"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/idset"
)

// diskCheckEvery is how soon the node notices that something else has filled or freed its disk.
const diskCheckEvery = time.Second

// guardDisk puts all later writes behind the disk guard, and fits the settings to the disk.
func (b *Broker) guardDisk() (err error) {
	b.disk, err = disk.NewGuard(disk.Options{
		FS: b.cfg.FS, Dir: b.cfg.Dir, LimitBytes: b.cfg.MaxDiskBytes, Settings: *b.cfg.Settings, Log: b.log,
		Buffered: func() int64 { return b.segments.Stats().BufferBytes },
	})
	if err == nil {
		b.cfg.FS, b.cfg.Settings = b.disk.FS(), new(b.disk.Fit())
	}
	return err
}

// checkDisk measures the disk. On one with no room left, the journal cannot grow to the
// size at which it would be freed, so it is freed now.
func (b *Broker) checkDisk(ctx context.Context) error {
	if !b.disk.Check() {
		return nil
	}
	if err := b.driver.Scrub(ctx); fault.CodeOf(err) != fault.DiskFull {
		return err
	}
	return nil // Whoever is refused hears of it.
}

// admitIDs refuses new locks on a full disk. IDs that were locked before can still be committed.
func (b *Broker) admitIDs(call *idset.Call) (queued func(), err error) {
	const bytesPerID = 24
	bytes := bytesPerID * len(call.IDs)
	switch call.Op {
	case idset.Lock:
		err = b.disk.Admit(bytes)
	case idset.Commit:
		err = b.disk.AdmitCompletion(bytes)
	default:
		return func() {}, nil
	}
	return func() { b.disk.Queued(bytes) }, err
}

// DiskStats describes the room that the node has.
func (b *Broker) DiskStats() disk.Stats { return b.disk.Stats() }
