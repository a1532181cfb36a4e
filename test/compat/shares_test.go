package compat

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	oncelogclient "github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/test/compat/driver"
)

// quickShareGroup names a share group that starts at the earliest record, and soon notices a member that was killed.
func (b *broker) quickShareGroup() string {
	return dial(b, nil).shareGroup(
		fmt.Sprint("share.heartbeat.interval.ms=", driver.Heartbeat.Milliseconds()),
		fmt.Sprint("share.session.timeout.ms=", driver.SessionTimeout.Milliseconds()), "share.delivery.count.limit=10")
}

func (b *broker) javaShareWorker(topic, group, mode string) *process {
	return startProcess(b.t, "java share worker", javaCommand(b.t, "ShareWorker", b.bootstrap(), topic, group, mode))
}

// worked is the values that a worker in this process has accepted.
type worked struct {
	mu     sync.Mutex
	values []string
}

func (w *worked) add(value []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.values = append(w.values, string(value))
}

func (w *worked) output() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.values)
}

// work repeats a step until the test ends, or fails the test.
func (b *broker) work(step func(context.Context, *worked) error) *worked {
	var w worked
	var running sync.WaitGroup
	b.t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := b.t.Context(); ctx.Err() == nil; {
			if err := step(ctx, &w); err != nil && ctx.Err() == nil {
				b.t.Error(err)
				return
			}
		}
	})
	return &w
}

// franzShareWorker accepts all that it gets, until the test ends.
func (b *broker) franzShareWorker(topic, group string) *worked {
	cl := b.client(kgo.ShareGroup(group), kgo.ConsumeTopics(topic), kgo.ShareMaxRecords(50), kgo.FetchMaxWait(driver.FetchWait))
	return b.work(func(ctx context.Context, w *worked) error {
		for r := range cl.PollFetches(ctx).RecordsAll() {
			w.add(r.Value)
			r.Ack(kgo.AckAccept)
		}
		return nil
	})
}

// goWorker runs Work through the Go client, until the test ends.
func (b *broker) goWorker(name, group string) *worked {
	remote, err := oncelogclient.Dial(b.nodes[0].URL())
	must(b.t, err)
	b.t.Cleanup(func() { _ = remote.Close() })
	topic, err := remote.Topic(b.ctx(), name)
	must(b.t, err)
	q, err := topic.Queue(b.ctx(), group)
	must(b.t, err)
	return b.work(func(ctx context.Context, w *worked) error {
		return q.Work(ctx, 2, func(_ context.Context, job oncelog.Job) error {
			w.add(job.Value)
			return nil
		})
	})
}

// httpWorker receives and accepts through the last node's routes, until the test ends.
func (b *broker) httpWorker(topic, group string) *worked {
	post := func(ctx context.Context, route string, body map[string]any) ([]byte, error) {
		text, _ := json.Marshal(body)
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, b.nodes[len(b.nodes)-1].URL()+"/v1/queues/"+group+route, bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		res, err := http.DefaultClient.Do(req)
		if err != nil {
			return nil, err
		}
		defer res.Body.Close()
		answer, err := io.ReadAll(res.Body)
		return answer, cmp.Or(err, need(res.StatusCode == http.StatusOK, "%s answers %s: %s", route, res.Status, answer))
	}
	return b.work(func(ctx context.Context, w *worked) error {
		lines, err := post(ctx, "/receive", map[string]any{"topic": topic, "max": 10, "wait": "1s"})
		if err != nil || len(lines) == 0 {
			return err
		}
		var receipts []string
		for line := range bytes.Lines(lines) {
			var job struct{ Value, Receipt string }
			if err := json.Unmarshal(line, &job); err != nil {
				return err
			}
			w.add([]byte(job.Value))
			receipts = append(receipts, job.Receipt)
		}
		_, err = post(ctx, "/settle", map[string]any{"accept": receipts})
		return err
	})
}

type worker interface{ output() []string }

// awaitMore waits until each worker has accepted some more records.
func (b *broker) awaitMore(workers ...worker) {
	b.t.Helper()
	for i, w := range workers {
		want := len(w.output()) + 20
		eventually(b.t, func() error {
			return need(len(w.output()) >= want, "worker %d has stopped at %d records", i, len(w.output()))
		})
	}
}

// awaitWorked waits until a share group has nothing left, and returns how many events were accepted more than once.
func (b *broker) awaitWorked(group string, sent []event, workers ...worker) (repeats int) {
	b.t.Helper()
	eventually(b.t, func() error {
		described, err := b.admin.DescribeShareGroupOffsets(b.ctx(), group)
		errs := []error{err, described[group].Err}
		described[group].Offsets.Each(func(o kadm.ShareOffset) {
			errs = append(errs, o.Err, need(o.Lag == 0, "partition %d has a lag of %d", o.Partition, o.Lag))
		})
		times := map[string]int{}
		repeats = -len(sent)
		for _, w := range workers {
			for _, value := range w.output() {
				times[value]++
				repeats++
			}
		}
		if i := slices.IndexFunc(sent, func(e event) bool { return times[e.value] == 0 }); i >= 0 {
			errs = append(errs, fmt.Errorf("no worker accepted %+v", sent[i]))
		}
		return errors.Join(errs...)
	})
	return repeats
}

// Three members share two partitions, and each record is accepted once.
func TestShareGroup(t *testing.T) {
	t.Parallel()
	b := shared(t)
	topic, group := b.topic(2), b.quickShareGroup()
	whole, exact := b.javaShareWorker(topic, group, "batch_optimized"), b.javaShareWorker(topic, group, "record_limit")
	workers := []worker{whole, exact, b.franzShareWorker(topic, group)}
	stopFeeding := b.feed(topic, new(sync.Mutex))
	b.awaitMore(workers...)
	if repeats := b.awaitWorked(group, stopFeeding(), workers...); repeats != 0 {
		t.Errorf("%d records were accepted twice", repeats)
	}
	whole.stop()
	exact.stop()
}

// Kafka's clients, Go and HTTP take from one queue, and each record is accepted once.
func TestShareGroupWithOtherWorkers(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	b := shared(t)
	topic, group := b.topic(3), b.quickShareGroup()
	workers := []worker{b.franzShareWorker(topic, group), b.goWorker(topic, group), b.httpWorker(topic, group)}
	stopFeeding := b.feed(topic, new(sync.Mutex))
	b.awaitMore(workers...)
	if repeats := b.awaitWorked(group, stopFeeding(), workers...); repeats != 0 {
		t.Errorf("%d records were accepted twice", repeats)
	}
}

// Nothing is missed while a member is killed, and then each node in turn. Kafka's tools then work on the cluster.
func TestShareGroupMissesNothing(t *testing.T) {
	b := privateCluster(t)
	topic, group := b.topic(3), b.quickShareGroup()
	stopFeeding := b.feed(topic, new(sync.Mutex))
	killed, java, franz := b.javaShareWorker(topic, group, "record_limit"), b.javaShareWorker(topic, group, "batch_optimized"), b.franzShareWorker(topic, group)
	b.awaitMore(killed, java, franz)
	killed.kill()
	for _, n := range b.nodes {
		n.Kill()
		b.awaitMore(java, franz)
		must(t, n.Start())
	}
	b.awaitWorked(group, stopFeeding(), killed, java, franz)
	java.stop()
	b.toolbox().run("tools", shareGroupsTool)
}

func shareGroupsTool(k toolbox) {
	topic, group := k.topic(1), k.name()
	k.write(topic, makeEvents("e", 10))
	k.tool("configs", "--entity-type groups --entity-name %s --alter --add-config share.auto.offset.reset=earliest,share.heartbeat.interval.ms=300", group).prints("Completed")
	describes := func(what string, patterns ...string) {
		k.t.Helper()
		eventually(k.t, func() error {
			return k.tool("share-groups", "--describe --group %s %s", group, what).lacks(patterns...)
		})
	}
	k.tool("console-share-consumer", "--topic %s --group %s --max-messages 10", topic, group).prints(`\Ae-0 `, `^e-9 `)
	describes("", group+" "+topic+` 0 \d+ 0\s*$`)
	describes("--state", " Empty 0")
	k.tool("share-groups", "--list").prints("^" + group + "$")
	k.tool("groups", "--list --share").prints(group + " Share share")
	k.tool("consumer-groups", "--list").omits(group)

	cl := k.client(kgo.ShareGroup(group), kgo.ConsumeTopics(topic))
	describes("--members", "/127.0.0.1 suite 1 "+topic+":0")
	k.tool("share-groups", "--delete --group %s", group).complains("not EMPTY")
	cl.Close()
	describes("--state", " Empty 0")

	k.tool("share-groups", "--reset-offsets --group %s --topic %s --to-earliest --execute", group, topic).prints(topic + " 0 0")
	describes("--verbose", group+" "+topic+` 0 \d+ 0 10\s*$`)
	k.tool("console-share-consumer", "--topic %s --group %s --max-messages 1 --formatter-property print.delivery=true", topic, group).prints(`\ADelivery:1 e-0 `)
	k.tool("share-groups", "--delete-offsets --group %s --topic %s", group, topic).prints("Successful")
	k.tool("share-groups", "--delete --group %s", group).prints("successful")
	k.tool("share-groups", "--list").omits(group)
}
