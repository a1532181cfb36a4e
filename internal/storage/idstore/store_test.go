package idstore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestFingerprintsSeparateNamespacesAndKeys(t *testing.T) {
	seen := map[Fingerprint]bool{}
	for _, keys := range []Keys{testKeys, {NewKey(1)}} {
		for _, pair := range [][2]string{{"", "abc"}, {"a", "bc"}, {"ab", "c"}, {"abc", ""}, {"\x01a", "bc"}} {
			h := keys.Hasher(pair[0])
			p := h.Prints(nil)
			h.AddString(&p, pair[1])
			if seen[p.At(0, 0)] {
				t.Errorf("%q collides", pair)
			}
			seen[p.At(0, 0)] = true
		}
	}
}

func TestAStaleKeyIsRefused(t *testing.T) {
	env := memEnv(memfs.New())
	s := open(t, env, nil, nil)
	add(t, s, span(0, 1), epoch)
	rotated := append(Keys{NewKey(2)}, testKeys...)
	if got := add(t, s, printsOf(rotated, 0, 1), epoch.Add(time.Hour)); !slices.Equal(got, []Verdict{Seen, Unseen}) {
		t.Fatalf("after a rotation the verdicts are %v", got)
	}
	s = open(t, env, nil, checkpoint(t, s))
	if err := s.Admit(span(1, 2)); !fault.Retriable(err) {
		t.Fatalf("a list without the newest key gives %v", err)
	}
	if got := s.Stats().OldestKey; got != 1 || !s.Due(epoch) {
		t.Fatalf("the oldest key is %d, and due is %v", got, s.Due(epoch))
	}
	s.Expire(epoch)
	if got := s.Stats().OldestKey; got != 2 {
		t.Fatalf("after expiry the oldest key is %d", got)
	}
}

func TestAnIDLastsItsWholeWindow(t *testing.T) {
	s := open(t, memEnv(memfs.New()), nil, nil)
	at := epoch.Add(400 * time.Microsecond)
	add(t, s, span(0, 1), at)
	s.Expire(at - 1)
	wantAll(t, s, span(0, 1), Seen)
	s.Expire(at.Add(time.Millisecond))
	wantAll(t, s, span(0, 1), Unseen)
}

func TestSpaceStaysSmallAndExpiryFreesIt(t *testing.T) {
	const batches, each = 60, 2000
	env := envOn(vfs.OS(), t.TempDir())
	s := open(t, env, NewPool(400<<10), nil)
	for i := range batches {
		add(t, s, span(i*each, (i+1)*each), epoch.Add(time.Duration(i)*time.Hour))
	}
	checkpoint(t, s)
	settle(s)
	s = open(t, env, nil, checkpoint(t, s))
	wantAll(t, s, span(0, batches*each), Seen)
	wantAll(t, s, span(batches*each, batches*each+20000), Unseen)
	_, full := filesOf(t, env)
	st := s.Stats()
	if st.IDs != batches*each || st.Runs > runsTarget || st.DiskBytes != full || full > 23*st.IDs || st.Oldest != epoch {
		t.Fatalf("stats are %+v, with %d bytes on disk", st, full)
	}

	half := epoch.Add((batches/2 - 1) * time.Hour)
	if !s.Due(half) {
		t.Fatal("expiry is not due")
	}
	s.Expire(half)
	if s.Due(half) || s.Stats().GarbageBytes == 0 {
		t.Fatalf("after expiry: %+v", s.Stats())
	}
	checkpoint(t, s)
	wantAll(t, s, span(0, batches/2*each), Unseen)
	wantAll(t, s, span(batches/2*each, batches*each), Seen)
	if _, left := filesOf(t, env); left > full/2+full/runShare {
		t.Fatalf("%d of %d bytes are left after half expired", left, full)
	}
	s.Expire(epoch.Add(batches * time.Hour))
	checkpoint(t, s)
	if paths, _ := filesOf(t, env); len(paths) > 0 || s.Stats() != (Stats{}) {
		t.Fatalf("after all expired there are %v and %+v", paths, s.Stats())
	}
}

func TestFilterPassesFewStrangers(t *testing.T) {
	s := open(t, memEnv(memfs.New()), nil, nil)
	add(t, s, span(0, 20000), epoch)
	checkpoint(t, s)
	strangers, passed := span(20000, 120000), 0
	for i := range strangers.Len() {
		if m := maskOf(strangers.At(i, 0)); m.in(s.layers[0].run.filter.block(strangers.At(i, 0))) {
			passed++
		}
	}
	if passed > strangers.Len()/400 {
		t.Fatalf("%d of %d passed the filter", passed, strangers.Len())
	}
}

func TestMergingRewritesLittle(t *testing.T) {
	const seals, each = 3000, 200_000 / 4
	var sizes []int
	rewritten := 0
	for range seals {
		sizes = append(sizes, each)
		for from, to := pickMerge(sizes); from < to; from, to = pickMerge(sizes) {
			sum := 0
			for _, n := range sizes[from:to] {
				sum += n
			}
			rewritten += sum
			sizes = slices.Replace(sizes, from, to, sum)
		}
		if len(sizes) > runsTarget {
			t.Fatalf("%d runs: %v", len(sizes), sizes)
		}
	}
	times := float64(rewritten) / (seals * each)
	t.Logf("each ID was rewritten %.1f times", times)
	if times > 8 {
		t.Fail()
	}
}

func TestStoresShareOneBudget(t *testing.T) {
	fs, pool := memfs.New(), NewPool(8*tinyBudget)
	var wg sync.WaitGroup
	stores := make([]*Store, 12)
	for n := range stores {
		s := open(t, envOn(fs, fmt.Sprint("/", n)), pool, nil)
		stores[n] = s
		wg.Go(func() {
			for i := range 30 {
				p := span(i*100, (i+1)*100)
				if err := s.AddUnseen(p, make([]Verdict, p.Len()), epoch); err != nil {
					t.Error(err)
				}
				if used := pool.UsedBytes(); used > 8*tinyBudget {
					t.Errorf("tables take %d bytes", used)
				}
			}
		})
	}
	wg.Wait()
	for _, s := range stores {
		wantAll(t, s, span(0, 3000), Seen)
	}
}

// Whoever knows the key can choose fingerprints. That may cost time, but not an answer.
func TestCrowdedFingerprints(t *testing.T) {
	s := open(t, memEnv(memfs.New()), NewPool(tinyBudget), nil)
	p := Prints{Generation: 1, Width: 1}
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(900) {
		p.Data = Fingerprint{Hi: []uint64{0, 1 << 63, 1<<64 - 1}[n%3], Lo: uint64(n / 3)}.Append(p.Data)
	}
	wantAll(t, s, p, Unseen)
	add(t, s, p, epoch)
	settle(s)
	wantAll(t, s, p, Seen)
}

func TestAFullDiskOnlyDelaysTheCheckpoint(t *testing.T) {
	fs := memfs.New()
	s := open(t, memEnv(fs), NewPool(tinyBudget), nil)
	fs.SetLimit(100)
	add(t, s, span(0, 1000), epoch)
	cp, err := s.Checkpoint()
	check(t, err)
	if _, err := cp.Sync(); !errors.Is(err, fault.DiskFull) {
		t.Fatalf("Sync gives %v", err)
	}
	cp.Done(false)
	wantAll(t, s, span(0, 1000), Seen)

	fs.SetLimit(1 << 30)
	state := checkpoint(t, s)
	wantAll(t, open(t, memEnv(fs.Image(memfs.DropUnsynced, 1)), nil, state), span(0, 1000), Seen)
}

func TestAFailedWriteNeverLosesACheckpoint(t *testing.T) {
	broken := errors.New("the disk broke")
	for step, failed := 1, true; failed; step++ {
		fs := memfs.New()
		fs.SetHook(memfs.FailAt(step, broken))
		s := restored(t, memEnv(fs), NewPool(tinyBudget), nil)
		p := span(0, 250)
		err := s.AddUnseen(p, make([]Verdict, p.Len()), epoch)
		var state []byte
		if err == nil {
			state, err = checkpointOrFail(s)
		}
		check(t, s.Close())
		if err == nil {
			again := restored(t, memEnv(fs.Image(memfs.DropUnsynced, 1)), nil, state)
			wantAll(t, again, p, Seen)
			check(t, again.Close())
		} else if !strings.Contains(err.Error(), broken.Error()) {
			t.Fatalf("step %d: %v", step, err)
		}
		failed = err != nil || step < 60
	}
}

func checkpointOrFail(s *Store) ([]byte, error) {
	cp, err := s.Checkpoint()
	if err != nil {
		return nil, err
	}
	state, err := cp.Sync()
	cp.Done(err == nil)
	return state, err
}

// BenchmarkAdd looks up and adds new IDs in batches of 1,000. Run it with
// -benchtime 3000x and 30000x to see how the cost grows.
func BenchmarkAdd(b *testing.B) {
	s := open(b, envOn(vfs.OS(), b.TempDir()), nil, nil)
	h := testKeys.Hasher("")
	var p Prints
	var verdicts []Verdict
	var id [24]byte
	n := uint64(0)
	for b.Loop() {
		p = h.Prints(p.Data)
		for range 1000 {
			n++
			le.PutUint64(id[:], n)
			h.Add(&p, id[:])
		}
		var err error
		verdicts, err = s.Lookup(p, verdicts)
		check(b, err)
		check(b, s.AddUnseen(p, verdicts, epoch.Add(time.Duration(n)*10*time.Millisecond)))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(n), "ns/ID")
	checkpoint(b, s)
	settle(s)
	checkpoint(b, s)
	st := s.Stats()
	b.ReportMetric(float64(st.DiskBytes)/float64(n), "diskB/ID")
}
