package journal

import (
	"errors"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Report is what Inspect found.
type Report struct {
	Files       int // that a restart would replay
	Bytes       int64
	Start, End  Pos
	Checkpoints []Checkpoint
	References  []Reference // in the stream
}

// Inspect checks every checksum that a restart depends on, and then visits each record
// that one would read, if visit is not nil. It writes nothing, and the journal must not be open.
// Damage is a *fault.CorruptionError. If it is in the stream, the report is still returned.
func Inspect(fsys vfs.FS, dataDir string, visit func(Pos, Record) error) (*Report, error) {
	s, damage := survey(fsys, filepath.Join(dataDir, DirName))
	if s == nil {
		return nil, damage
	}
	l := s.checkpoints
	report := &Report{Files: len(s.live), Start: l.start.From, End: s.end, References: s.references}
	var err error
	if l.file, err = vfs.Open(fsys, l.path); err != nil {
		return nil, err
	}
	defer l.close()
	for _, shard := range l.shards() {
		c, err := l.load(shard)
		if err != nil {
			return nil, err
		}
		report.Checkpoints = append(report.Checkpoints, c)
	}
	for _, f := range s.live {
		report.Bytes += f.used
		if visit == nil {
			continue
		}
		err := f.replay(fsys, 0, s.end, func(pos Pos, records []byte) error { return EachRecord(pos, records, visit) })
		if err != nil {
			return report, errors.Join(damage, err)
		}
	}
	return report, damage
}
