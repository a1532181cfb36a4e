package timekeeper

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// Tolerance is how far two clocks may differ, or one may jump, and still be believed.
	Tolerance = time.Minute
	// UpdateEvery is how often to call Update.
	UpdateEvery = time.Second
	// The history is saved every saveEvery, so a crash takes less than unsavedMax from it.
	saveEvery, unsavedMax = 10 * time.Minute, 12 * time.Minute
	// A single node reports a jump of more than farJump, for reportFor.
	farJump, reportFor = time.Hour, time.Hour
)

// Config is what a Timekeeper is made with. Every field is required.
type Config struct {
	FS     vfs.FS
	Dir    string // the data directory
	Clock  shard.Clock
	Log    *slog.Logger
	Node   shard.NodeID
	Member bool // of a cluster
}

// Timekeeper is a node's shard.Timekeeper. Its methods may run concurrently. Until Recover
// it only passes on the system clock.
type Timekeeper struct {
	cfg Config
	// offset is the time to go by, less the elapsed time. It is nil until Recover.
	offset atomic.Pointer[int64]

	saving vfs.Mutex

	mu           sync.Mutex
	history      history
	elapsed      time.Duration          // when history.Steady was read
	peers        map[shard.NodeID]int64 // each one's system clock less our elapsed time
	members      int
	verdict      verdict
	jump         time.Duration // the last, if it is worth a report
	jumpedAt     time.Duration
	saveAt       time.Duration
	reported     bool
	minutePassed bool
}

var _ shard.Timekeeper = (*Timekeeper)(nil)

// New returns a Timekeeper for a driver to recover. It does no I/O.
func New(cfg Config) *Timekeeper { return &Timekeeper{cfg: cfg} }

func (k *Timekeeper) path() string { return filepath.Join(k.cfg.Dir, File) }

// Recover implements shard.Timekeeper. A history that is missing or damaged starts again from stored.
func (k *Timekeeper) Recover(stored []int64) {
	wall, elapsed := k.cfg.Clock.Read()
	stored = slices.DeleteFunc(stored, func(wall int64) bool { return wall == 0 })
	data, err := vfs.ReadFile(k.cfg.FS, k.path())
	var h history
	if err == nil {
		h, err = decode(data)
	}
	switch {
	case err == nil:
		// After a crash, entries tell how long the node ran past the last save.
		s := h.last()
		limit := s.To + int64(unsavedMax)
		for _, wall := range stored {
			if wall > s.To && wall <= limit {
				s.To, h.Steady = wall, max(h.Steady, wall-s.Skew)
			}
		}
	case len(stored) > 0:
		h = newHistory(min(slices.Max(stored), wall), true)
	default:
		h = newHistory(wall, !k.cfg.Member)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.cfg.Log.Warn("the clock's history cannot be read, and starts again", "file", k.path(), "error", err)
	}
	jump := time.Duration(wall - h.wall())
	before := h.Steady
	h.restart(wall)

	k.mu.Lock()
	k.history, k.elapsed = h, elapsed
	k.minutePassed = jump > Tolerance || before/int64(Tolerance) != h.Steady/int64(Tolerance)
	k.noteJump(jump)
	k.observe()
	k.mu.Unlock()
	if err := k.Update(); err != nil { // A full disk must not keep the node from starting.
		k.cfg.Log.Warn("the clock's history could not be saved", "error", err)
	}
}

// MinutePassed reports whether a new minute began while the node was down. A store that is only
// ever open for moments expires things then.
func (k *Timekeeper) MinutePassed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.minutePassed
}

// Read implements shard.Clock. It returns the system clock, unless that disagrees with the
// majority or has made a jump that is not recorded yet.
func (k *Timekeeper) Read() (int64, time.Duration) {
	wall, elapsed := k.cfg.Clock.Read()
	if offset := k.offset.Load(); offset != nil && !near(wall, *offset+int64(elapsed)) {
		wall = *offset + int64(elapsed)
	}
	return wall, elapsed
}

// System implements shard.Timekeeper.
func (k *Timekeeper) System() (int64, time.Duration) { return k.cfg.Clock.Read() }

// advance brings the steady clock up to date, and returns the system's. The caller holds mu.
func (k *Timekeeper) advance() int64 {
	wall, elapsed := k.cfg.Clock.Read()
	h := &k.history
	h.Steady, k.elapsed = h.Steady+int64(elapsed-k.elapsed), elapsed
	h.observe(h.wall())
	return wall
}

// observe records the time to go by, and has Read follow it. The caller holds mu.
func (k *Timekeeper) observe() {
	h, wall := &k.history, k.advance()
	if k.members > 0 {
		readings := map[shard.NodeID]int64{k.cfg.Node: wall}
		for node, offset := range k.peers {
			readings[node] = offset + int64(k.elapsed)
		}
		var floor *int64
		if h.Agreed != nil {
			floor = new(h.Steady + *h.Agreed)
		}
		k.verdict = judge(k.cfg.Node, readings, k.members, floor)
		wall = k.verdict.wall
	}
	if k.verdict.agreed && !h.Rooted {
		*h, k.saveAt = newHistory(wall, true), 0
	}
	if jump := h.observe(wall); jump != 0 {
		k.noteJump(jump)
		k.saveAt = 0
	}
	if k.verdict.agreed {
		h.Agreed = new(h.last().Skew)
	}
	k.offset.Store(new(h.wall() - int64(k.elapsed)))
}

func (k *Timekeeper) noteJump(jump time.Duration) {
	// A jump that takes back the one being reported is the cure.
	if cured := k.jump != 0 && (k.jump+jump).Abs() <= farJump; cured || k.cfg.Member || jump.Abs() <= farJump {
		jump = 0
	}
	k.jump, k.jumpedAt, k.reported = jump, k.elapsed, k.reported && k.cfg.Member
}

// Compare implements shard.Timekeeper.
func (k *Timekeeper) Compare(peers map[shard.NodeID]int64, members int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.peers, k.members = peers, members
	k.observe()
}

// Update notices a jump, logs what is wrong, and saves the history when that is due.
func (k *Timekeeper) Update() error { return k.update(false) }

// Close saves the history.
func (k *Timekeeper) Close() error { return k.update(true) }

func (k *Timekeeper) update(closing bool) (err error) {
	if k.offset.Load() == nil {
		return nil
	}
	k.saving.Lock()
	defer k.saving.Unlock()

	// A single node saves a jump before any entry bears a time from after it.
	k.mu.Lock()
	wall := k.advance()
	h := k.history
	due := closing || k.elapsed >= k.saveAt || !k.cfg.Member && !near(wall, h.wall())
	if due {
		h.Spans, k.saveAt = slices.Clone(h.Spans), k.elapsed+saveEvery
	}
	k.mu.Unlock()
	if due {
		if !k.cfg.Member {
			h.observe(wall)
		}
		err = k.save(&h)
	}

	k.mu.Lock()
	if due || k.cfg.Member || near(k.advance(), k.history.wall()) {
		k.observe()
	}
	if err != nil {
		k.saveAt = k.elapsed + Tolerance
	}
	own := k.problem(k.cfg.Node)
	news := own != "" && !k.reported
	k.reported = own != ""
	k.mu.Unlock()
	if news {
		k.cfg.Log.Warn(own)
	}
	return err
}

func (k *Timekeeper) save(h *history) error {
	data, err := encode(h)
	if err == nil {
		err = vfs.WriteFileAtomic(k.cfg.FS, k.path(), data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", k.path(), err)
	}
	return nil
}

// Since implements shard.Timekeeper.
func (k *Timekeeper) Since(wall int64) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance()
	_, steady := k.history.locate(wall)
	return time.Duration(max(k.history.Steady-steady, 0))
}

// disputed reports whether this member's clock is in doubt. The caller holds mu.
func (k *Timekeeper) disputed() bool {
	_, wrong := k.verdict.wrong[k.cfg.Node]
	return wrong || !k.verdict.agreed && len(k.verdict.wrong) > 0
}

// Age returns how old something is for certain, which was stored when Read returned stored,
// and bears the time stamped. It is zero on a member whose clock is in doubt.
func (k *Timekeeper) Age(stamped, stored int64) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.advance(); k.disputed() {
		return 0
	}
	h := &k.history
	since := func(wall int64) (int, time.Duration) {
		i, steady := h.locate(wall)
		age := time.Duration(max(h.Steady-steady, 0))
		if !k.cfg.Member || k.verdict.agreed {
			age += time.Duration(h.downtime(i, h.certainSkew()))
		}
		return i, age
	}
	i, age := since(stored)
	if stamped > stored {
		_, later := since(stamped)
		return min(age, later)
	}
	// It was old when it came, unless the clock had only jumped ahead.
	before := time.Unix(0, stored).Sub(time.Unix(0, stamped)) - time.Duration(max(h.skew(i)-h.skew(i-1), 0))
	return max(age+max(before, 0), age, before) // The sum may overflow.
}

// Cutoff returns a reading of a shard's clock, which now reads now, at or before which
// everything is at least age old. It adds the downtime that a shard's clock leaves out.
func (k *Timekeeper) Cutoff(now shard.Time, age time.Duration) shard.Time {
	if k.cfg.Member { // Its shards' clocks run on while it is down.
		return now.Add(-age)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance()
	return now - shard.Time(k.history.Steady-k.history.cutoff(age))
}

// Doubt returns how far this node's system clock seems to be ahead, or zero if it is believed.
func (k *Timekeeper) Doubt() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.doubt(k.cfg.Node)
}

func (k *Timekeeper) doubt(node shard.NodeID) time.Duration {
	if k.jump != 0 && k.elapsed-k.jumpedAt < reportFor {
		return k.jump
	}
	return k.verdict.wrong[node]
}

// Problems names each node whose clock is in doubt, in a sentence.
func (k *Timekeeper) Problems() (problems []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	nodes := slices.Sorted(maps.Keys(k.verdict.wrong))
	if !k.cfg.Member && k.doubt(k.cfg.Node) != 0 {
		nodes = append(nodes, k.cfg.Node)
	}
	for _, node := range nodes {
		problems = append(problems, k.problem(node))
	}
	return problems
}

func (k *Timekeeper) problem(node shard.NodeID) string {
	doubt := k.doubt(node)
	if doubt == 0 {
		return ""
	}
	size, way := doubt.Abs().Round(time.Second), "ahead of"
	if doubt < 0 {
		way = "behind"
	}
	switch {
	case k.verdict.agreed:
		return fmt.Sprintf("the clock of node %d is %v %s the majority's, so it deletes nothing by age: set it right", node, size, way)
	case k.cfg.Member:
		return fmt.Sprintf("the clock of node %d is %v %s the likeliest time, and no majority agrees on that, so nothing is deleted by age: set the wrong one right", node, size, way)
	case doubt < 0:
		return fmt.Sprintf("the clock of node %d went back by %v: if it is wrong, set it right; nothing expires early", node, size)
	}
	return fmt.Sprintf("the clock of node %d is %v ahead of its last reading: unless the node was down for that long, set it right; "+
		"what was stored before waits up to that much longer to expire", node, size)
}
