package compat

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// Every client sends every event twice, under a random key and with none, wherever its own
// partitioner puts it. They do so at the same time, while nodes are killed and the topic grows.
func TestEveryClientsCopiesAreStoredOnceInTheTopic(t *testing.T) {
	const rounds, partitions, grown = 10, 6, 12
	count, err := strconv.Atoi(cmp.Or(os.Getenv("COMPAT_EVENTS"), "10000"))
	must(t, err)
	b := privateCluster(t)
	topic := b.topic(partitions, dedupOn, "dedup.id=json:id") // kcat cannot give each record a header.
	events := make([]event, count)
	for i := range events {
		events[i].value = fmt.Sprintf(`{"id":"e-%d","amount":%d}`, i, i%977)
	}
	var senders []*process
	for _, c := range clients {
		senders = append(senders, b.start(c, driver.Job{Op: driver.Produce, Topic: topic}))
	}
	reader, stored := b.client(kgo.ConsumeTopics(topic), kgo.MetadataMaxAge(time.Second)), 0
	awaitStored := func(want int) {
		for deadline := b.ctx(); stored < want; stored += reader.PollFetches(deadline).NumRecords() {
			if deadline.Err() != nil {
				t.Fatalf("%d events are stored, want %d", stored, want)
			}
		}
	}

	began := time.Now()
	for round := range rounds {
		from, to := round*count/rounds, (round+1)*count/rounds
		var sending sync.WaitGroup
		for i, sender := range senders {
			random, keyed := rand.New(rand.NewPCG(uint64(round), uint64(i))), slices.Clone(events[from:to])
			for j := range keyed {
				keyed[j].key = fmt.Sprint("key-", random.Uint32())
			}
			copies := [][]event{keyed, events[from:to]}
			sending.Go(func() { sender.send(slices.Concat(copies[i%2], copies[1-i%2])) })
		}
		awaitStored(from + 1) // so that the fault strikes in the midst of the round
		switch victim := b.nodes[round/3%len(b.nodes)]; {
		case round%3 == 1:
			victim.Kill()
		case round%3 == 2:
			must(t, victim.Start())
		case round == 3:
			added, err := b.admin.UpdatePartitions(b.ctx(), grown, topic)
			must(t, cmp.Or(err, added.Error()))
		}
		sending.Wait()
		awaitStored(to)
		t.Logf("%d events are stored after %v", stored, time.Since(began).Round(time.Second/10))
	}
	for _, sender := range senders {
		if err := sender.finish(); err != nil {
			t.Error(err)
		}
	}

	records, used := fromFranz(b.scan(topic)), map[int64]bool{}
	for i := range records {
		records[i].key, used[records[i].partition] = "", true
	}
	expectOnce(t, records, events)
	if len(used) <= partitions {
		t.Errorf("only %d of %d partitions got records", len(used), grown)
	}
}
