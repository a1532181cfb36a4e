package txn

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestLastEpochIsFollowedByANewProducerID(t *testing.T) {
	last := Producer{ID: 1, Epoch: epochMax}
	s := newState([]Info{{ID: "x", Producer: last, State: Ongoing, Number: 5}})
	command := &initCommand{InitRequest: InitRequest{ID: "x", Spare: 2, Current: &last}}
	if _, err := s.init(&shard.Entry{Rules: shard.RulesNewest}, command); !errors.Is(err, fault.ConcurrentTxn) || s.txns["x"].Producer != (Producer{1, math.MaxInt16}) {
		t.Fatalf("the abort left %+v, %v", s.txns["x"], err)
	}
	command.Marked = 5
	for range 2 {
		if p, err := s.init(&shard.Entry{Rules: shard.RulesNewest}, command); err != nil || *p != (Producer{ID: 2}) {
			t.Fatalf("got %v, %v", p, err)
		}
		command.Spare++
	}
}

func TestLimitsRefuseAndChangeNothing(t *testing.T) {
	txns := make([]Info, IDsMax)
	for i := range txns {
		txns[i].ID = strconv.Itoa(i)
	}
	txns[0].State, txns[0].Participants.Partitions = Ongoing, make([]shard.ID, ParticipantsMax)
	s, e := newState(txns), &shard.Entry{Rules: shard.RulesNewest, Index: 1}
	if _, err := s.init(e, &initCommand{InitRequest: InitRequest{ID: "new"}}); !errors.Is(err, fault.LimitReached) {
		t.Errorf("one ID too many: %v", err)
	}
	_, err := s.add(e, &addCommand{AddRequest: AddRequest{ID: "1", Participants: Participants{Groups: []shard.ID{1}}}})
	if !errors.Is(err, fault.LimitReached) || s.txns["1"].State != Empty || len(s.txns) != IDsMax {
		t.Errorf("one participant too many: %v, %+v", err, s.txns["1"])
	}
}

func TestAnUnusedNativeIDIsForgottenSooner(t *testing.T) {
	for rules, kept := range map[uint16]int{shard.Rules2 - 1: 2, shard.Rules2: 1} {
		s := newState([]Info{{ID: "kafka"}, {ID: "native", Native: true}})
		_, err := s.sweep(&shard.Entry{Rules: rules, Clock: shard.Time(NativeIDExpiry)}, &sweepCommand{Unused: 24 * time.Hour})
		if err != nil || len(s.txns) != kept || s.txns["kafka"] == nil {
			t.Errorf("rules %d keep %v, %v", rules, s.txns, err)
		}
	}
}

var update = flag.Bool("update", false, "write the fixture of the current format")

func fixtureEntry(t testing.TB, n int, op shard.Op, command any) shard.Entry {
	data, err := shard.Marshal(command)
	if err != nil {
		t.Fatal(err)
	}
	return shard.Entry{Rules: shard.RulesNewest, Index: uint64(n), Clock: shard.Time(n), Wall: int64(100 + n), Op: op.Code(), Data: data}
}

// fixtureEntries has every command and every field of the first version of the rules.
func fixtureEntries(t testing.TB) (entries []shard.Entry) {
	add := func(op shard.Op, command any) {
		entries = append(entries, fixtureEntry(t, len(entries)+1, op, command))
	}
	to := Participants{Partitions: []shard.ID{21, 20}, Groups: []shard.ID{30}}
	add(initEntry, initCommand{InitRequest{ID: "a", Timeout: time.Minute, Spare: 7}, 0})
	add(addEntry, addCommand{AddRequest{"a", Producer{ID: 7}, to}, 0})
	add(endEntry, EndRequest{"a", Producer{ID: 7}, true, 2})
	add(initEntry, initCommand{InitRequest{ID: "a", Timeout: time.Second, Spare: 8, Current: &Producer{ID: 7}}, 2})
	add(initEntry, initCommand{InitRequest{ID: "b", Timeout: time.Minute, Spare: 9, Native: true}, 0})
	add(addEntry, addCommand{AddRequest{"b", Producer{ID: 9}, to}, 1})
	add(abortEntry, AbortRequest{"b", 6})
	add(sweepEntry, sweepCommand{Marked: map[string]uint64{"a": 2}, Orphans: map[string]uint64{"b": 6}, Unused: time.Hour})
	return entries
}

func saved(t testing.TB, c *Coordinator) []byte {
	checkpoint, err := c.Checkpoint()
	if err != nil {
		t.Fatal(err)
	}
	data, err := checkpoint.Sync()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// checkFixture applies entries, compares them and the state that they leave with a file, and returns that state.
func checkFixture(t *testing.T, c *Coordinator, path string, entries []shard.Entry) []byte {
	var text strings.Builder
	for _, e := range entries {
		if reply, err := c.Apply(&e); err != nil || asError(reply) != nil {
			t.Fatalf("entry %d: %v, %v", e.Index, reply, err)
		}
		fmt.Fprintf(&text, "%04x %x\n", uint16(e.Op), e.Data)
	}
	data := saved(t, c)
	fmt.Fprintf(&text, "state %x\n", data)
	if *update {
		if err := os.WriteFile(path, []byte(text.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || text.String() != string(want) {
		t.Fatalf("%s differs (%v):\n%s", path, err, text.String())
	}
	return data
}

func TestStoredFormatIsUnchanged(t *testing.T) {
	c := &Coordinator{state: newState(nil)}
	data := checkFixture(t, c, "testdata/v1.txt", fixtureEntries(t))
	restored := new(Coordinator)
	if err := restored.Restore(data); err != nil || !reflect.DeepEqual(restored.state.txns, c.state.txns) ||
		len(restored.state.open) != 1 || restored.state.participants != 3 {
		t.Fatalf("restored %+v, %v", restored.state, err)
	}
	if err := restored.Restore([]byte{stateVersion + 1}); !errors.Is(err, fault.NewerFormat) {
		t.Fatalf("a newer version: %v", err)
	}
}

func asError(reply any) error {
	err, _ := reply.(error)
	return err
}

// FuzzState restores any bytes and applies any entry. What that leaves must restore to itself.
func FuzzState(f *testing.F) {
	c := &Coordinator{state: newState(nil)}
	for _, e := range fixtureEntries(f) {
		f.Add(saved(f, c), uint16(e.Op), e.Data)
		_, _ = c.Apply(&e)
	}
	f.Add(saved(f, c), uint16(advanceEntry.Code()), fixtureEntry(f, 1, advanceEntry, AdvanceRequest{ID: "a", Producer: Producer{7, 1}}).Data)
	f.Fuzz(func(t *testing.T, state []byte, op uint16, data []byte) {
		first, second := new(Coordinator), new(Coordinator)
		if first.Restore(state) != nil {
			return
		}
		_, _ = first.Apply(&shard.Entry{Rules: shard.RulesNewest, Index: 100, Clock: 100, Op: shard.Code(op), Data: data})
		want := saved(t, first)
		if err := second.Restore(want); err != nil || !bytes.Equal(saved(t, second), want) {
			t.Fatalf("the state %x does not restore to itself: %v", want, err)
		}
	})
}
