package shard

import (
	"context"
	"errors"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

type tally struct{ total int }

var (
	errNegative = errors.New("negative")

	strictCommands  = Commands[*tally]{Machine: "a tally"}
	lenientCommands = Commands[*tally]{Machine: "a tally", RefuseMalformed: true}
	tallyRequests   = Requests[*tally]{Machine: "a tally"}

	tallyAdd = DefineDecision[int, int](&strictCommands, 0xee01, "tally.Add", func(s *tally, _ *Entry, n *int) (*int, error) {
		if *n < 0 {
			return nil, errNegative
		}
		s.total += *n
		return &s.total, nil
	})
	_        = HandleCommand(&lenientCommands, tallyAdd, func(*tally, *Entry, *int) (any, error) { return nil, errNegative })
	tallyRaw = DefineRawCommand[None, int](&strictCommands, 0xee02, "tally.Raw", func(s *tally, _ *Entry) (any, error) { return &s.total, nil })
	tallyGet = DefineQuery[None, int](&tallyRequests, 0xee03, "tally.Get", func(s *tally, _ context.Context, _ *None) (*int, error) { return &s.total, nil })
)

func TestCommandsTellRefusalsFromFailures(t *testing.T) {
	s := new(tally)
	add := func(n int) *Entry { return &Entry{Op: tallyAdd.Code(), Data: must(Marshal(n))} }
	if reply, err := strictCommands.Apply(s, add(3)); reply != &s.total || err != nil || s.total != 3 {
		t.Errorf("a decision gave %v, %v and left %d", reply, err, s.total)
	}
	if reply, err := strictCommands.Apply(s, add(-1)); reply != any(errNegative) || err != nil {
		t.Errorf("a refusal gave %v, %v", reply, err)
	}
	if _, err := lenientCommands.Apply(s, add(1)); !errors.Is(err, errNegative) {
		t.Errorf("a failure gave %v", err)
	}
	malformed := &Entry{Op: tallyAdd.Code(), Data: []byte{0xff}}
	if _, err := strictCommands.Apply(s, malformed); err == nil {
		t.Error("a malformed entry did not stop the shard")
	}
	reply, err := lenientCommands.Apply(s, malformed)
	if refusal, _ := reply.(error); err != nil || fault.CodeOf(refusal) != fault.InvalidRequest {
		t.Errorf("a malformed entry gave %v, %v, want a refusal", reply, err)
	}
}

func TestMessagesWithoutAHandlerAreErrors(t *testing.T) {
	// The last two share their low bytes with messages that have handlers.
	for _, code := range []Code{0, 0xee7f, 0xef01, 0xef03} {
		if _, err := strictCommands.Apply(nil, &Entry{Op: code}); fault.CodeOf(err) != fault.NewerFormat {
			t.Errorf("command %#x gave %v", code, err)
		}
		if _, err := tallyRequests.Serve(t.Context(), nil, code, &None{}); fault.CodeOf(err) != fault.Unsupported {
			t.Errorf("request %#x gave %v", code, err)
		}
	}
	if _, err := tallyRequests.Serve(t.Context(), nil, tallyGet.Code(), new(int)); fault.CodeOf(err) != fault.Internal {
		t.Errorf("a request of the wrong type gave %v", err)
	}
}

func TestDispatchAllocatesNothing(t *testing.T) {
	s, e, req, ctx := new(tally), &Entry{Op: tallyRaw.Code()}, new(None), t.Context()
	if n := testing.AllocsPerRun(10, func() {
		applied, _ := strictCommands.Apply(s, e)
		served, _ := tallyRequests.Serve(ctx, s, tallyGet.Code(), req)
		if applied != &s.total || served != &s.total {
			t.Error("a handler did not run")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
