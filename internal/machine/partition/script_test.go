package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// TestScripts runs testdata/*.txt. "== title" starts a story on a new partition, and each
// other line is "command words => output". With no "=>" the command need only succeed. An
// error is written "!code", and words of its message may follow.
//
// A record is [KEY:]VALUE[#ID][@TIME]. The value "-" is a tombstone, "x*9" is nine bytes,
// and a time is a duration from the start of the story.
//
// Each story is also told with a restart, and with a power cut, after every line, unless
// its title ends in "(as written)".
func TestScripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, story := range strings.Split("\n"+string(text), "\n== ")[1:] {
			title, body, _ := strings.Cut(story, "\n")
			for _, after := range []string{"", "restart", "crash"} {
				if after == "" || !strings.HasSuffix(title, "(as written)") {
					t.Run(filepath.Base(file)+"/"+title+"/"+cmp.Or(after, "plain"), func(t *testing.T) { tell(t, body, after) })
				}
			}
		}
	}
}

func tell(t *testing.T, story, after string) {
	r := newRig(t, nil)
	for line := range strings.Lines(story) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		command, want, checked := strings.Cut(line, " => ")
		got, err := r.run(command)
		code, words, _ := strings.Cut(want, " ")
		switch {
		case err != nil && (code != "!"+string(fault.CodeOf(err)) || !strings.Contains(err.Error(), words)):
			t.Fatalf("%s\ngot !%s %v", line, fault.CodeOf(err), err)
		case err == nil && checked && got != want:
			t.Fatalf("%s\ngot %s", line, got)
		}
		if after != "" {
			_, _ = r.run(after)
		}
	}
}

var storyStart = shardtest.NewClock().Now()

// words are a command's arguments: NAME=VALUE options, and the rest.
type words struct {
	plain   []string
	options settings.Values
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (w words) has(name string) bool { return w.options[name] != "" }

func (w words) int(name string, otherwise int64) int64 {
	if !w.has(name) {
		return otherwise
	}
	return must(strconv.ParseInt(w.options[name], 10, 64))
}

func (w words) ints() (numbers []int64) {
	for _, word := range w.plain {
		numbers = append(numbers, must(strconv.ParseInt(word, 10, 64)))
	}
	return numbers
}

// triple reads PRODUCER/EPOCH/NUMBER and the like.
func triple(text string) (a, b, c int64) {
	_, _ = fmt.Sscanf(text, "%d/%d/%d", &a, &b, &c)
	return a, b, c
}

func parseTxn(text string) Txn {
	id, epoch, number := triple(text)
	return Txn{ProducerID: id, Epoch: int16(epoch), Number: uint64(number)}
}

func (w words) records() (records []record.Record) {
	for _, word := range w.plain {
		var r record.Record
		word, at, timed := strings.Cut(word, "@")
		if timed {
			r.Time = storyStart.Add(must(time.ParseDuration(at)))
		}
		word, r.ID, _ = strings.Cut(word, "#")
		if key, value, ok := strings.Cut(word, ":"); ok {
			r.Key, word = []byte(key), value
		}
		if unit, times, ok := strings.Cut(word, "*"); ok {
			word = strings.Repeat(unit, must(strconv.Atoi(times)))
		}
		if word != "-" {
			r.Value = []byte(word)
		}
		records = append(records, r)
	}
	return records
}

func (r *rig) run(line string) (string, error) {
	fields := strings.Fields(line)
	w := words{options: settings.Values{}}
	for _, field := range fields[1:] {
		if name, value, ok := strings.Cut(field, "="); ok {
			w.options[name] = value
		} else {
			w.plain = append(w.plain, field)
		}
	}
	command, ok := scriptCommands[fields[0]]
	if !ok {
		r.t.Fatalf("there is no command %q", fields[0])
	}
	var out printer
	err := command(r, w, &out)
	return cmp.Or(strings.Join(out, " "), "nothing"), err
}

type printer []string

func (p *printer) f(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

// then prints a reply, if there is one.
func then[Reply any](reply *Reply, err error) func(func(*Reply)) error {
	return func(show func(*Reply)) error {
		if err == nil && show != nil {
			show(reply)
		}
		return err
	}
}

func (p *printer) trim(reply *TrimReply) {
	p.f("start=%d segments=%d", reply.Start, reply.Segments)
	if reply.HeldBy != "" {
		p.f("held by %s", reply.HeldBy)
	}
	for _, cursor := range reply.Evicted {
		p.f("evicted %s@%d", cursor.Name, cursor.Offset)
	}
}

func marker(commit bool) func(*rig, words, *printer) error {
	return func(r *rig, w words, _ *printer) error {
		message := EndTxn
		if w.has("force") {
			message = ForceEndTxn
		}
		return then(call(r, message, Marker{Txn: parseTxn(w.plain[0]), Commit: commit}))(nil)
	}
}

var scriptCommands = map[string]func(r *rig, w words, out *printer) error{
	"set": func(r *rig, w words, _ *printer) error {
		r.config.Partitions = int32(w.int("partitions", int64(r.config.Partitions)))
		delete(w.options, "partitions")
		r.set(w.options)
		return nil
	},
	"producer-expiry": func(r *rig, w words, _ *printer) error {
		expiry := must(time.ParseDuration(w.plain[0]))
		r.opts.ProducerExpiry = func(context.Context, time.Duration) time.Duration { return expiry }
		return nil
	},
	"rotate-key": func(r *rig, _ words, _ *printer) error {
		r.config.Keys = append(idstore.Keys{idstore.NewKey(r.config.Keys[0].Generation + 1)}, r.config.Keys...)
		r.set(nil)
		return nil
	},
	"restart": func(r *rig, _ words, _ *printer) error { r.opts.Process.Run++; r.Restart(); return nil },
	"crash": func(r *rig, _ words, _ *printer) error {
		r.opts.Process.Run++
		r.Crash(memfs.TearUnsynced, 1)
		return nil
	},
	"advance": func(r *rig, w words, _ *printer) error {
		r.Clock.Advance(must(time.ParseDuration(w.plain[0])))
		return nil
	},
	"step": func(r *rig, w words, _ *printer) error {
		r.Clock.Step(must(time.ParseDuration(w.plain[0])))
		return nil
	},

	"append": func(r *rig, w words, out *printer) error {
		req := AppendRequest{Records: w.records(), Expect: w.int("expect", 0), HasExpect: w.has("expect"), Writer: uint64(w.int("writer", 0))}
		id, sequence, _ := triple(w.options["session"])
		req.Session = Session{ID: uint64(id), Sequence: sequence}
		if w.has("txn") {
			req.Txn = new(parseTxn(w.options["txn"]))
		}
		return then(call(r, Append, req))(func(reply *AppendReply) {
			for _, result := range reply.Results(0) {
				out.f("%d", result.Offset)
			}
		})
	},
	"produce": func(r *rig, w words, out *printer) error {
		var from *batch.Producer
		if who := cmp.Or(w.options["by"], w.options["txn"]); who != "" {
			id, epoch, sequence := triple(who)
			from = &batch.Producer{ID: id, Epoch: int16(epoch), Sequence: int32(sequence), Transactional: w.has("txn")}
		}
		codec, _ := batch.ParseCodec(w.options["codec"])
		return then(r.produce(r.kafkaBatch(w.records(), from, codec)))(func(reply *AppendReply) {
			if out.f("%d", reply.Base); reply.AppendTime >= 0 {
				out.f("at %v", time.UnixMilli(reply.AppendTime).Sub(storyStart))
			}
		})
	},
	"begin":  func(r *rig, w words, _ *printer) error { return then(call(r, BeginTxn, parseTxn(w.plain[0])))(nil) },
	"commit": marker(true),
	"abort":  marker(false),
	"acquire": func(r *rig, w words, _ *printer) error {
		req := WriterRequest{Token: uint64(w.ints()[0]), Owner: w.options["owner"], TakeOver: w.has("takeover"),
			Lease: must(time.ParseDuration(cmp.Or(w.options["lease"], "0s")))}
		if w.has("embedded") {
			req.Process = r.opts.Process
		}
		return then(call(r, AcquireWriter, req))(nil)
	},
	"renew": func(r *rig, w words, _ *printer) error {
		return then(call(r, RenewWriter, WriterToken{Token: uint64(w.ints()[0])}))(nil)
	},
	"release": func(r *rig, w words, _ *printer) error {
		return then(call(r, ReleaseWriter, WriterToken{Token: uint64(w.ints()[0])}))(nil)
	},

	"cursors": func(r *rig, w words, _ *printer) error {
		var positions []Position
		for name := range w.options {
			positions = append(positions, Position{Name: name, Offset: w.int(name, 0)})
		}
		r.cursors = func(context.Context) ([]Position, error) {
			if len(w.plain) > 0 {
				return nil, fault.New(fault.CoordinatorNotAvailable, "%s", w.plain[0])
			}
			return positions, nil
		}
		return nil
	},
	"retain": func(r *rig, w words, out *printer) error {
		return then(call(r, Retain, RetainRequest{DryRun: w.has("dry")}))(out.trim)
	},
	"truncate": func(r *rig, w words, out *printer) error {
		return then(call(r, Truncate, TruncateRequest{Before: w.ints()[0], DryRun: w.has("dry")}))(out.trim)
	},
	"maintain": func(r *rig, _ words, _ *printer) error { // As a node does it, so that the scripts check Survey too.
		survey := Survey{ProducerExpiry: DefaultProducerExpiry}
		if r.opts.ProducerExpiry != nil {
			survey.ProducerExpiry = r.opts.ProducerExpiry(ctx, 0)
		}
		if !survey.Due(r.p()) {
			return nil
		}
		return r.p().Maintain(ctx)
	},
	"files": func(r *rig, _ words, out *printer) error {
		err := r.Checkpoint(ctx)
		names, listErr := r.FS.List(filepath.Join(shardtest.Dir, testSpec.Dir))
		for _, name := range names {
			out.f("%s", strings.TrimPrefix(name, strings.Repeat("0", 18)))
		}
		return errors.Join(err, listErr)
	},

	"ends": func(r *rig, _ words, out *printer) error {
		e := r.p().Ends()
		out.f("start=%d stable=%d high=%d next=%d", e.Start, e.Stable, e.High, e.Next)
		return nil
	},
	"read": func(r *rig, w words, out *printer) error {
		req := ReadRequest{From: w.int("from", 0), To: w.int("to", -1), MaxRecords: int(w.int("max", 0)),
			Uncommitted: w.has("uncommitted"), SkipDeleted: !w.has("from")}
		for {
			reply, err := call(r, Read, req)
			if err != nil {
				return err
			}
			for _, rec := range reply.Records {
				text := fmt.Sprintf("%d:%.8s", rec.Offset, rec.Value)
				if rec.ID != "" {
					text += "#" + rec.ID
				}
				if w.has("times") {
					text += "@" + rec.Time.Sub(storyStart).String()
				}
				out.f("%s", text)
			}
			if req.From = reply.Next; len(reply.Records) == 0 || w.has("max") {
				out.f("next=%d", reply.Next)
				return nil
			}
		}
	},
	"fetch": func(r *rig, w words, out *printer) error {
		result, data, err := r.fetchAll(w.ints()[0], w.has("committed"))
		for b := range batch.All(data) {
			switch {
			case b.Control():
				out.f("[%d %s]", b.BaseOffset(), map[bool]string{true: "commit", false: "abort"}[must(b.Marker()).Commit])
			case b.Codec() != batch.None:
				out.f("[%d-%d x%d %v]", b.BaseOffset(), b.LastOffset(), b.Count(), b.Codec())
			default:
				out.f("[%d-%d x%d]", b.BaseOffset(), b.LastOffset(), b.Count())
			}
		}
		for _, aborted := range result.Aborted {
			out.f("aborted %d@%d", aborted.ProducerID, aborted.FirstOffset)
		}
		return err
	},
	"locate": func(r *rig, w words, out *printer) error {
		landmark, named := map[string]Landmark{"earliest": Earliest, "latest": Latest, "max": MaxTime}[w.plain[0]]
		req := LocateRequest{Landmark: landmark, Uncommitted: w.has("uncommitted")}
		if !named {
			req.Landmark, req.Time = AtTime, storyStart.Add(must(time.ParseDuration(w.plain[0])))
		}
		return then(call(r, Locate, req))(func(at *Location) {
			if at.Found {
				out.f("%d", at.Offset)
			}
		})
	},
	"epoch-end": func(r *rig, w words, out *printer) error {
		epoch, end := r.p().EpochEnd(int32(w.ints()[0]))
		out.f("epoch=%d end=%d", epoch, end)
		return nil
	},
	"producers": func(r *rig, _ words, out *printer) error {
		for _, pr := range r.p().Producers() {
			out.f("%d/%d sequence=%d txn=%d", pr.ID, pr.Epoch, pr.LastSequence, pr.TxnFirstOffset)
		}
		return nil
	},
	"slowest": func(r *rig, _ words, out *printer) error {
		return then(call(r, Describe, DescribeRequest{Cursors: true}))(func(d *Description) {
			if d.Slowest != nil {
				out.f("%s@%d", d.Slowest.Name, d.Slowest.Offset)
			}
		})
	},
	"counts": func(r *rig, _ words, out *printer) error {
		st := r.p().Stats()
		out.f("in=%d duplicates=%d no-id=%d ids=%d", st.RecordsIn, st.Duplicates, st.RecordsWithoutID, st.IDs.IDs)
		return nil
	},
}
