package rest

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

// topicIDHeader names the topic that a read's offsets belong to.
const topicIDHeader = "Oncelog-Topic-Id"

func getRecords(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r, "partition", "from", "to", "last", "key", "key_base64", "follow", "uncommitted", "topic_id")
	if err != nil {
		return err
	}
	sel, err := selection(query)
	if err != nil {
		return err
	}
	events := strings.Contains(r.Header.Get("Accept"), eventStreamType)
	var resumedID string
	if events {
		if resumedID, sel.Resume, err = parseEventID(r.Header.Get("Last-Event-ID")); err != nil {
			return err
		}
	}
	ctx := r.Context()
	t, err := b.TopicWithID(ctx, r.PathValue("topic"), cmp.Or(resumedID, query.Get("topic_id")))
	if err != nil {
		return err
	}
	reader, err := b.Select(ctx, t, sel)
	if err != nil {
		return err
	}

	w.Header().Set(topicIDHeader, t.ID.String())
	out := &recordStream{w: w, live: sel.Follow}
	if b.Rules() >= shard.Rules2 { // Until then the client may reconnect to a node that would refuse it.
		out.topicID = t.ID.String()
	}
	if events {
		out.positions = reader.Starts()
	}
	if sel.Follow || r.Method == http.MethodHead {
		if err := out.start(); err != nil || r.Method == http.MethodHead {
			return nil
		}
	}
	if sel.Follow && events {
		defer out.keepAlive()()
	}
	for records, err := range reader.Batches(ctx) {
		if err != nil {
			return out.fail(err)
		}
		if out.send(records) != nil {
			return nil // The client has gone.
		}
	}
	_ = out.start() // if there were no records
	return nil
}

func selection(query url.Values) (sel broker.Selection, err error) {
	partition, badPartition := numberParameter(query, "partition", -1, 31)
	last, badLast := numberParameter(query, "last", -1, 63)
	from, badFrom := positionParameter(query, "from")
	to, badTo := positionParameter(query, "to")
	follow, badFollow := switchParameter(query, "follow")
	uncommitted, badUncommitted := switchParameter(query, "uncommitted")
	if err := cmp.Or(badPartition, badLast, badFrom, badTo, badFollow, badUncommitted); err != nil {
		return sel, err
	}
	sel = broker.Selection{From: from, To: to, Last: max(last, 0), Follow: follow, Uncommitted: uncommitted}
	if last == 0 {
		sel.From = record.Latest
	}
	if partition >= 0 {
		sel.Partitions = []int32{int32(partition)}
	}
	switch {
	case query.Has("key") && query.Has("key_base64"):
		return sel, fault.New(fault.InvalidRequest, "give key or key_base64, not both")
	case query.Has("key"):
		sel.Key = append([]byte{}, query.Get("key")...)
	case query.Has("key_base64"):
		if sel.Key, err = base64.StdEncoding.DecodeString(restorePlus(query.Get("key_base64"))); err != nil {
			return sel, fault.New(fault.InvalidRequest, "key_base64 is not standard base64: %v", err)
		}
	}
	return sel, nil
}

func positionParameter(query url.Values, name string) (record.Position, error) {
	position, err := record.ParsePosition(restorePlus(query.Get(name)), time.Now())
	if err != nil {
		return position, fmt.Errorf("%s: %w", name, err)
	}
	return position, nil
}

// restorePlus undoes what a URL makes of a plus that was not escaped, in text that can hold no space.
func restorePlus(text string) string { return strings.ReplaceAll(text, " ", "+") }
