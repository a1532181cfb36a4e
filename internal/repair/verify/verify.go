package verify

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// checkers holds the kinds of shard that have files. The others are all in their checkpoints.
var checkers = map[shard.Kind]func(in *inspect.Inspector, dir string, state []byte) (repaired []byte, err error){
	shard.KindPartition: partition.Verify,
	shard.KindIDSet:     idset.Verify,
}

const (
	restoreRemedy = "restore a backup, or in a cluster replace this node"
	memberRemedy  = "replace this node, or restore a backup"
	backupRemedy  = "use another backup"
	seedRemedy    = "delete the file, and run `oncelog user add --data` again"
)

// Options adjust a check.
type Options struct {
	Repair bool
	// Pace, if set, hears of the bytes read. Its error ends the check.
	Pace func(bytes int64) error
}

// Report is the outcome of a check.
type Report struct {
	Shards   int                `json:"shards"`
	Files    int                `json:"files"`
	Bytes    int64              `json:"bytes"`
	Findings []*inspect.Finding `json:"findings"`
	// Repaired is whether every finding has been mended.
	Repaired bool `json:"repaired"`
}

// Run checks a data directory or a backup. Damage goes in the report; an error means that
// the check could not be done. If any damage is beyond repair, nothing is repaired.
func Run(fsys vfs.FS, dir string, opts Options) (*Report, error) {
	c := &check{Inspector: inspect.Inspector{FS: fsys, Root: dir, Pace: opts.Pace, Findings: []*inspect.Finding{}}}
	c.Aside = filepath.Join(dir, inspect.AsideDir, time.Now().UTC().Format("20060102T150405.000Z"))
	isStore, err := anyExists(fsys, dir, datadir.IdentityFile, journal.DirName)
	if err != nil {
		return nil, err
	}
	isBackup, err := anyExists(fsys, dir, backup.ManifestName)
	switch {
	case err != nil:
	case isStore:
		err = c.store(opts.Repair)
	case isBackup && opts.Repair:
		err = fault.New(fault.InvalidRequest, "%s is a backup, which is never changed; restore it and repair the copy", dir)
	case isBackup:
		err = c.backup()
	default:
		err = fault.New(fault.NotFound, "%s is neither a data directory nor a finished backup", dir)
	}
	if err != nil {
		return nil, err
	}
	return &Report{Shards: c.shards, Files: c.Files, Bytes: c.Bytes, Findings: c.Findings, Repaired: c.Repair && len(c.Findings) > 0}, nil
}

func anyExists(fsys vfs.FS, dir string, names ...string) (bool, error) {
	for _, name := range names {
		if exists, err := vfs.Exists(fsys, filepath.Join(dir, name)); exists || err != nil {
			return exists, err
		}
	}
	return false, nil
}

type check struct {
	inspect.Inspector
	shards int
	// staged holds the references that a restart would replay, and givenUp the first that a repair drops.
	staged  map[shard.ID][][]byte
	givenUp map[shard.ID]int
}

// fatal records damage that no repair mends, and returns any other error.
func (c *check) fatal(path string, err error, remedy string) error {
	if !errors.Is(err, fault.Damaged) {
		return err
	}
	c.Found(path, err).Remedy, c.Repair = remedy, false
	return nil
}

func (c *check) store(repair bool) error {
	lock, err := datadir.Lock(c.FS, c.Root)
	if err != nil {
		return err
	}
	defer lock.Close()
	c.Repair, c.Files = repair, 2 // The identity and the checkpoints.
	id, _, err := datadir.Read(c.FS, c.Root)
	if err := c.fatal(filepath.Join(c.Root, datadir.IdentityFile), err, restoreRemedy); err != nil {
		return err
	}
	_, err = auth.ReadSeed(c.FS, c.Root)
	if err := c.fatal(filepath.Join(c.Root, auth.SeedFile), err, seedRemedy); err != nil {
		return err
	}
	journalDir := filepath.Join(c.Root, journal.DirName)
	if exists, err := anyExists(c.FS, c.Root, journal.DirName); err != nil {
		return err
	} else if !exists {
		return c.fatal(journalDir, &fault.CorruptionError{Path: journalDir, Err: errors.New("the directory is missing")}, restoreRemedy)
	}
	if err := c.fatal(journalDir, cluster.CheckDiskFile(c.FS, c.Root), memberRemedy); err != nil {
		return err
	}
	found, damage := engine.Inspect(c.FS, c.Root)
	if found == nil {
		return c.fatal(journalDir, damage, restoreRemedy)
	}
	c.Files += found.JournalFiles
	if err := c.Read(found.JournalBytes); err != nil {
		return err
	}

	var stream *inspect.Finding
	if errors.Is(damage, fault.Damaged) && !id.Member {
		stream = c.Found(journalDir, damage)
		stream.Loss = c.journalLoss()
	} else if err := c.fatal(journalDir, damage, memberRemedy); err != nil { // A member must not forget a vote.
		return err
	}
	if c.staged, err = engine.StagedReferences(c.FS, c.Root); err != nil {
		return err
	}
	checkShards := c.checkShards
	if id.Member {
		checkShards = c.checkMemberShards
	}
	repaired, err := checkShards(found.Shards)
	if err == nil && stream != nil && c.Repair {
		err = skipProducerIDs(found.Shards, repaired)
	}
	if err == nil && len(repaired) > 0 {
		err = journal.Amend(c.FS, c.Root, repaired)
	}
	if err == nil {
		err = c.giveUpStaged()
	}
	if err != nil || stream == nil || !c.Repair {
		return err
	}
	return journal.Salvage(c.FS, c.Root, func(path string) error {
		aside, err := c.AsidePath(path)
		if err != nil {
			return err
		}
		stream.Aside = filepath.Dir(aside)
		return errors.Join(c.FS.Link(path, aside), c.FS.SyncDir(stream.Aside))
	})
}

// skipProducerIDs adds to repaired the metadata as it must be once the journal's end is given up.
func skipProducerIDs(shards []engine.Saved, repaired map[uint64][]byte) (err error) {
	i := slices.IndexFunc(shards, func(s engine.Saved) bool { return s.Spec.ID == shard.MetaID })
	if i < 0 {
		return nil
	}
	s := shards[i]
	if s.State, err = meta.SkipProducerIDs(s.State); err == nil {
		repaired[uint64(s.Spec.ID)], err = shard.Marshal(&s)
	}
	return err
}

// journalLoss names the time of the last entry that can be read. The entries after it would
// have been given their offsets when applied, so those are unknown.
func (c *check) journalLoss() string {
	var last shard.Entry
	_, _ = journal.Inspect(c.FS, c.Root, func(_ journal.Pos, r journal.Record) error {
		return engine.DecodeEntry(&last, r.Term, r.Index, r.Data)
	})
	if last.Wall == 0 {
		return "every write that no checkpoint covers"
	}
	return fmt.Sprintf("every write after %s that no checkpoint covers", time.Unix(0, last.Wall).UTC().Format(time.RFC3339Nano))
}

// checkShards returns the checkpoints that a repair has changed, by shard.
func (c *check) checkShards(shards []engine.Saved) (map[uint64][]byte, error) {
	c.shards = len(shards)
	repaired := map[uint64][]byte{}
	for _, s := range shards {
		checker := checkers[s.Spec.Kind]
		if checker == nil {
			continue
		}
		state, err := checker(&c.Inspector, s.Spec.Path(c.Root), s.State)
		if err == nil {
			state, err = c.checkStaged(s, state)
		}
		if err == nil && state != nil {
			s.State = state
			repaired[uint64(s.Spec.ID)], err = shard.Marshal(&s)
		}
		if err != nil {
			return nil, err
		}
	}
	return repaired, nil
}

func (c *check) backup() error {
	c.Files = 1
	m, files, err := backup.Open(c.FS, c.Root)
	if err != nil {
		return c.fatal(filepath.Join(c.Root, backup.ManifestName), err, backupRemedy)
	}
	c.FS = files
	// Damage that the source had was copied faithfully, so the manifest's sums do not show it.
	if _, err := c.checkShards(m.Shards); err != nil {
		return err
	}
	for _, f := range c.Findings {
		f.Remedy = "restore it and repair the copy, or " + backupRemedy
	}
	for _, f := range m.Files {
		err := f.Read(c.FS, c.Root, func([]byte) error { return c.Read(0) })
		if err := c.fatal(f.Name, err, backupRemedy); err != nil {
			return err
		}
	}
	return nil
}
