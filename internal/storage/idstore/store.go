package idstore

import (
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Dir is the directory within a shard's own that the store's files are in.
// The shard leaves it alone.
const Dir = "ids"

// frozenMax is how many tables may wait to be sealed. At the limit, adding waits.
const frozenMax = 2

// stamp is a commit time in milliseconds of the shard clock, or one of two markers.
type stamp int64

const (
	absent    stamp = 0
	tombstone stamp = -1
)

// stampOf rounds up, so that an ID is remembered for no less than its window.
func stampOf(t shard.Time) stamp {
	return stamp(max(int64(t)-1, 0)/int64(time.Millisecond) + 1)
}

// markOf rounds down, for the same reason.
func markOf(t shard.Time) stamp { return stamp(max(int64(t), 0) / int64(time.Millisecond)) }

func (s stamp) time() shard.Time { return shard.Time(int64(s) * int64(time.Millisecond)) }

// layer is a frozen table or, once that is sealed, a run.
type layer struct {
	table        *table
	run          *run
	chargedBytes int64  // what the pool counts for the table
	order        uint64 // rises with each layer, and never repeats
	listed       uint64 // the last checkpoint that lists it
}

// Store is one shard's remembered IDs. Lookup, Stats and Due may run beside any other
// method; the shard calls the rest one at a time. An error from anything but Admit
// and CheckKeys is an I/O failure, which must stop the shard.
type Store struct {
	env  shard.Env
	dir  string
	pool *Pool

	tableBytes atomic.Int64 // the active table's size, for the pool to choose by
	closing    atomic.Bool
	stop       chan struct{} // closed with closing
	workers    sync.WaitGroup
	rooted     bool // the directories above dir have been synced

	mu      sync.Mutex
	changed sync.Cond // a table was sealed, or background work ended
	err     error
	mark    stamp                // IDs committed at or before it have expired
	newest  Generation           // of the newest key admitted
	used    map[Generation]stamp // when each key last stored an ID
	active  *table               // nil while empty
	slots   int                  // the size that the next table starts at
	layers  []*layer             // oldest first; the last frozen are tables
	frozen  int
	global  *globalFilter // nil in a small store
	garbage []*layer      // replaced or expired, with their files still there
	nextRun uint64
	ordered uint64 // the last order given
	sealing bool
	working [taskKinds]bool
	serial  uint64 // of the last checkpoint begun
	durable uint64 // of the last checkpoint known to be durable
}

// New returns an empty store for the shard that env describes. It does no I/O, and a
// store that is never added to has no file, table or goroutine. Call Restore next.
// A nil pool gives the store a budget of its own.
func New(env shard.Env, pool *Pool) *Store {
	if pool == nil {
		pool = NewPool(0)
	}
	s := &Store{env: env, dir: filepath.Join(env.Dir, Dir), pool: pool, stop: make(chan struct{}), nextRun: 1, serial: 1, durable: 1}
	s.changed.L = &s.mu
	return s
}

// CheckKeys returns a retriable refusal if p was made without the newest key that the
// store has admitted, since IDs stored under that key would be missed.
func (s *Store) CheckKeys(p Prints) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkKeys(p)
}

func (s *Store) checkKeys(p Prints) error {
	if p.Len() > 0 && p.Generation < s.newest {
		return fault.New(fault.StaleKey, "the fingerprint key has just been rotated; try again")
	}
	return nil
}

// Admit is CheckKeys for Apply, which calls it before it acts on p: it also notes
// p's newest key. Its error is a refusal.
func (s *Store) Admit(p Prints) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.Len() > 0 {
		s.newest = max(s.newest, p.Generation)
	}
	return s.checkKeys(p)
}

// Require makes Admit refuse lists made without key g, as if it had seen one made with it.
func (s *Store) Require(g Generation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.newest = max(s.newest, g)
}

// Add remembers one ID, fingerprinted under key g, as committed at now. If the ID
// is already held its window starts again.
func (s *Store) Add(f Fingerprint, g Generation, now shard.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.use(g, stampOf(now))
	return s.put(f, stampOf(now))
}

// AddUnseen remembers, as committed at now, each ID of p whose verdict is Unseen.
func (s *Store) AddUnseen(p Prints, verdicts []Verdict, now shard.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, added := stampOf(now), false
	for i, v := range verdicts {
		if i%probesMax == 0 && s.active != nil {
			s.active.touch(p, i, min(i+probesMax, len(verdicts)))
		}
		if v != Unseen {
			continue
		}
		if err := s.put(p.At(i, 0), at); err != nil {
			return err
		}
		added = true
	}
	if added {
		s.use(p.Generation, at)
	}
	return nil
}

// Forget makes ID i of p unseen.
func (s *Store) Forget(p Prints, i int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for age := range p.Width {
		if !s.inUse(p.Generation - Generation(age)) {
			continue
		}
		if err := s.put(p.At(i, age), tombstone); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) use(g Generation, at stamp) {
	if s.used == nil {
		s.used = map[Generation]stamp{}
	}
	s.used[g] = max(s.used[g], at)
}

// inUse reports whether an ID stored under key g may be unexpired.
func (s *Store) inUse(g Generation) bool { return s.used[g] > s.mark }

func (s *Store) put(f Fingerprint, at stamp) error {
	if s.active == nil || s.active.full() {
		if err := s.makeRoom(); err != nil {
			return err
		}
	}
	s.active.put(f, at)
	return nil
}

// Expire forgets the IDs committed at or before mark, which is the entry's clock less
// the window. Apply calls it before Lookup, and with the old window before it changes
// the window. An earlier mark does nothing, so a longer window brings nothing back.
func (s *Store) Expire(mark shard.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if markOf(mark) <= s.mark {
		return
	}
	s.mark = markOf(mark)
	s.dropExpired()
}

// Clear forgets every ID at once, for a shard whose deduplication is turned off.
func (s *Store) Clear() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.sealing && s.err == nil {
		s.changed.Wait()
	}
	if s.err != nil {
		return s.err
	}
	s.retire(0, len(s.layers)-s.frozen, nil)
	s.layers, s.frozen = nil, 0 // Any tables left are those that a full disk kept from being sealed.
	s.dropActive()
	s.setGlobal(nil)
	s.used = nil
	return nil
}

// Stats describes a store.
type Stats struct {
	// IDs counts what is held, including forgotten and expired IDs not yet merged away.
	IDs  int64 `cbor:"1,keyasint,omitempty"`
	Runs int   `cbor:"2,keyasint,omitempty"`
	// DiskBytes includes GarbageBytes, which the next checkpoint frees.
	DiskBytes    int64 `cbor:"3,keyasint,omitempty"`
	GarbageBytes int64 `cbor:"4,keyasint,omitempty"`
	// MemoryBytes is tables and filters in anonymous memory. MappedBytes is filters in the page cache.
	MemoryBytes int64 `cbor:"5,keyasint,omitempty"`
	MappedBytes int64 `cbor:"6,keyasint,omitempty"`
	// Oldest is no later than the oldest unexpired ID's commit time; zero with no IDs.
	Oldest shard.Time `cbor:"7,keyasint,omitempty"`
	// OldestKey is the oldest key with an unexpired ID; zero with no IDs.
	OldestKey Generation `cbor:"8,keyasint,omitempty"`
}

// Add folds another store's figures into st.
func (st *Stats) Add(other Stats) {
	st.IDs += other.IDs
	st.Runs += other.Runs
	st.DiskBytes += other.DiskBytes
	st.GarbageBytes += other.GarbageBytes
	st.MemoryBytes += other.MemoryBytes
	st.MappedBytes += other.MappedBytes
	st.Oldest = Earlier(st.Oldest, other.Oldest)
	st.OldestKey = Earlier(st.OldestKey, other.OldestKey)
}

// Earlier returns the lesser of two times or generations, where zero means none.
func Earlier[T ~int64 | ~uint32](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Stats returns the store's present figures.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	var st Stats
	count := func(c contents) {
		st.IDs += int64(c.entries - c.tombstones)
		if c.last > s.mark {
			st.Oldest = Earlier(st.Oldest, max(c.first, s.mark).time())
		}
	}
	countTable := func(t *table) {
		count(t.contents)
		st.MemoryBytes += t.bytes()
	}
	for _, l := range s.layers {
		if l.run == nil {
			countTable(l.table)
			continue
		}
		count(l.run.contents)
		st.Runs++
		st.DiskBytes += l.run.size()
		if l.run.mapped != nil {
			st.MappedBytes += l.run.entriesAt()
		} else {
			st.MemoryBytes += l.run.entriesAt()
		}
	}
	if s.active != nil {
		countTable(s.active)
	}
	if s.global != nil {
		st.MemoryBytes += int64(len(s.global.filter))
	}
	for _, l := range s.garbage {
		st.GarbageBytes += l.run.size()
	}
	st.DiskBytes += st.GarbageBytes
	for g := range s.used {
		if s.inUse(g) {
			st.OldestKey = Earlier(st.OldestKey, g)
		}
	}
	return st
}

// Due reports whether Expire(mark) would free a run, a table or an old key. The leader
// of a quiet shard asks now and then, and if so proposes an entry that calls Expire.
func (s *Store) Due(mark shard.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := markOf(mark)
	for _, last := range s.used {
		if last > s.mark && last <= at {
			return true
		}
	}
	return at > s.mark && s.expired(at) > 0
}

// Close stops background work and releases the store's files and memory.
// No checkpoint may be under way.
func (s *Store) Close() error {
	s.stopWork()
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.reset()
	s.err = fault.New(fault.Closed, "the ID store is closed")
	return err
}
