package group

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// story plays a script against a classicGroup. Clients are named by a letter, and each ID that
// one is given by that letter and a number. Sessions last 10 s, and rebalances 30 s.
type story struct {
	classicGroup *classicGroup
	cfg          Config
	now          shard.Time
	waiting      map[ticket]string
	tickets      ticket
	ids          map[string]int
	saved        membership
	unsaved      []membership // held back by "saves manual"
	manual       bool
	out          []string
}

func newStory() *story {
	s := &story{cfg: Config{MembersMax: 4}, now: 1, waiting: map[ticket]string{}, ids: map[string]int{}}
	s.classicGroup = newClassicGroup("g", &s.cfg, s.now, membership{})
	return s
}

func (s *story) ticket(label string) ticket {
	s.tickets++
	s.waiting[s.tickets] = label
	return s.tickets
}

func (s *story) step(e event) {
	fx := s.classicGroup.step(s.now, e)
	if fx.save != nil {
		s.unsaved = append(s.unsaved, *fx.save)
		if !s.manual {
			s.save(nil)
		}
	}
	for _, a := range fx.answers {
		label, ok := s.waiting[a.to]
		if !ok {
			panic("a request was answered twice")
		}
		delete(s.waiting, a.to)
		s.out = append(s.out, label+": "+render(a.reply, a.err))
	}
}

func (s *story) save(err error) {
	next := s.unsaved[0]
	s.unsaved = s.unsaved[1:]
	if err == nil {
		s.saved = next
	}
	s.step(savedEvent{next.Generation, err})
}

func render(reply any, err error) string {
	if err != nil {
		return string(fault.CodeOf(err))
	}
	switch r := reply.(type) {
	case *JoinReply:
		if r.IDRequired {
			return "use " + r.MemberID
		}
		text := fmt.Sprintf("%s gen=%d leader=%s %s", r.MemberID, r.Generation, r.Leader, r.Protocol)
		for _, m := range r.Members {
			text += " +" + m.ID
		}
		if r.SkipAssignment {
			text += " skip"
		}
		return text
	case *SyncReply:
		return string(r.Assignment)
	case *LeaveReply:
		if r.Errors[0] != nil {
			return string(r.Errors[0].Code)
		}
	}
	return "ok"
}

func (s *story) run(line string) {
	words := strings.Fields(line)
	verb, who := words[0], append(words, "")[1]
	args := map[string]string{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		args[name] = cmp.Or(value, "yes")
	}
	id := Identity{InstanceID: args["static"], Generation: s.classicGroup.generation}
	if len(who) > 1 {
		id.MemberID = who
	}
	if n, err := strconv.Atoi(args["gen"]); err == nil {
		id.Generation = int32(n)
	}
	label := verb + " " + who
	switch verb {
	case "join":
		req := &JoinRequest{
			MemberID: id.MemberID, InstanceID: id.InstanceID, SessionMs: 10_000, RebalanceMs: 30_000,
			ProtocolType: cmp.Or(args["type"], consumerProtocol), RequireID: args["v4"] != "", CanSkipAssignment: args["v9"] != "",
		}
		for name := range strings.SplitSeq(cmp.Or(args["protocols"], "range"), ",") {
			req.Protocols = append(req.Protocols, Protocol{name, subscription(cmp.Or(args["topic"], "t"))})
		}
		if id.MemberID == "" {
			s.ids[who]++
		}
		s.step(joinEvent{s.ticket(label), req, who + strconv.Itoa(s.ids[who])})
	case "sync":
		req := &SyncRequest{Member: id, Assignments: map[string][]byte{}}
		for _, m := range s.classicGroup.members {
			req.Assignments[m.ID] = []byte("share of " + m.ID)
		}
		s.step(syncEvent{s.ticket(label), req})
	case "leave":
		s.step(leaveEvent{s.ticket(label), []Identity{id}})
	case "heartbeat":
		s.out = append(s.out, label+": "+render(nil, s.classicGroup.heartbeat(s.now, id)))
	case "commit":
		s.out = append(s.out, label+": "+render(nil, s.classicGroup.admitCommit(s.now, id)))
	case "wait":
		d, _ := time.ParseDuration(who)
		end := s.now.Add(d)
		for s.classicGroup.deadline() <= end {
			s.now = max(s.now, s.classicGroup.deadline())
			s.step(tickEvent{})
		}
		s.now = end
	case "saves":
		s.manual = true
	case "saved":
		s.save(nil)
	case "save-fails":
		s.save(fault.NotLeader)
	case "initial-delay":
		s.classicGroup.initialDelay, _ = time.ParseDuration(who)
	case "restart":
		s.classicGroup = newClassicGroup("g", &s.cfg, s.now, s.saved)
		clear(s.waiting)
	case "state":
		text := fmt.Sprintf("%s gen=%d", s.classicGroup.state, s.classicGroup.generation)
		for _, m := range s.classicGroup.members {
			text += " " + m.ID
		}
		s.out = append(s.out, text)
	default:
		panic("unknown command: " + line)
	}
}

// In a script, the indented lines after a command are what it must give.
func TestRebalanceStories(t *testing.T) {
	paths, _ := filepath.Glob("testdata/rebalance/*")
	if len(paths) == 0 {
		t.Fatal("no stories")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			script, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := newStory()
			for n, line := range append(strings.Split(string(script), "\n"), "state") {
				want, indented := strings.CutPrefix(line, "  ")
				switch {
				case line == "" || line[0] == '#':
				case indented && len(s.out) > 0 && s.out[0] == want:
					s.out = s.out[1:]
				case indented || len(s.out) > 0:
					t.Fatalf("%s:%d: the script has %q, the classicGroup gave %q", path, n+1, line, s.out)
				default:
					s.run(line)
				}
			}
		})
	}
}

// Whatever clients do, each request is answered once, and a group left alone ends empty.
func TestRandomClientsNeverStrandARequest(t *testing.T) {
	for seed := range uint64(400) {
		rng := rand.New(rand.NewPCG(seed, 1))
		pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
		s := newStory()
		s.run("initial-delay " + pick("0s", "3s"))
		for range 150 {
			who := pick("a", "b", "c", "d", "e")
			static := map[string]string{"d": " static=d", "e": " static=e"}[who]
			known := who + strconv.Itoa(s.ids[who])
			s.run(pick(
				"join "+who+static+pick("", " v4", " v9"),
				"join "+known+static+pick("", " topic=u", " protocols=sticky,range", " protocols=sticky"),
				"join "+known+static, "sync "+known+static, "sync "+known+static, "heartbeat "+known+static,
				pick("leave "+known+static, "wait 4s", "wait 4s", "wait 11s", "restart"),
			))
			r := s.classicGroup
			if r.state == StateStable && (r.generation != s.saved.Generation || len(r.members) != len(s.saved.Members)) {
				t.Fatalf("seed %d: generation %d is stable but not saved", seed, r.generation)
			}
			if (r.state == StateEmpty) != (len(r.members) == 0) || len(r.byID) != len(r.members) || len(r.members) > s.cfg.MembersMax {
				t.Fatalf("seed %d: %s with %d members and %d IDs", seed, r.state, len(r.members), len(r.byID))
			}
			if r.state == StateCompleting && slices.ContainsFunc(r.members, func(m *member) bool { return m.metadata(r.protocol) == nil }) {
				t.Fatalf("seed %d: a member lacks protocol %q", seed, r.protocol)
			}
		}
		s.run("wait 5m")
		if r := s.classicGroup; len(s.waiting) > 0 || !r.idle() || r.deadline() != never || r.bytes != 0 || len(s.saved.Members) > 0 {
			t.Fatalf("seed %d: left alone, the group is %s with %v waiting", seed, r.state, s.waiting)
		}
	}
}
