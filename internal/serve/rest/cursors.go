package rest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/cursor"
)

const (
	ackBytesMax       = 4 << 20
	ackExample        = `{"topic": "orders", "partition": 0, "through": 41, "epoch": "as read"} or the same with "offsets": [44, 47]`
	cursorRecordsRead = 100 // unless max says otherwise
	epochHeader       = "Oncelog-Epoch"
)

// parseEpoch reads TOPIC-ID.NUMBER, which names a topic and the seek that a read came after.
func parseEpoch(text string) (topicID string, epoch group.Epoch, err error) {
	topicID, number, _ := strings.Cut(text, ".")
	n, err := strconv.ParseUint(number, 10, 64)
	if err != nil || topicID == "" {
		return "", 0, fault.New(fault.InvalidRequest, "%.60q is not an epoch: send the one that the read gave, unchanged", text)
	}
	return topicID, group.Epoch(n), nil
}

// findCursor also returns the topic's ID. It needs no partition number on a topic that has only one, and no epoch.
func findCursor(ctx context.Context, b *broker.Broker, name, topic string, partition *int32, epoch *string) (c broker.Cursor, topicID string, err error) {
	if topic == "" {
		return c, "", fault.New(fault.InvalidRequest, `"topic" is needed: a cursor may read several`)
	}
	if epoch != nil {
		if topicID, c.Epoch, err = parseEpoch(*epoch); err != nil {
			return c, "", err
		}
	}
	t, err := b.TopicWithID(ctx, topic, topicID)
	if err != nil {
		return c, "", err
	}
	if partition == nil && len(t.Partitions) > 1 {
		return c, "", fault.New(fault.InvalidRequest, `"partition" is needed: topic %q has %d`, topic, len(t.Partitions))
	}
	c.Name = name
	c.Partition, err = broker.PartitionOf(t, *cmp.Or(partition, new(int32)))
	return c, t.ID.String(), err
}

func ackCursor(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Topic     string   `json:"topic"`
		Partition *int32   `json:"partition"`
		Through   *int64   `json:"through"`
		Offsets   []*int64 `json:"offsets"`
		Epoch     *string  `json:"epoch"`
	}
	if err := readJSON(w, r, ackBytesMax, &body, ackExample); err != nil {
		return err
	}
	if body.Through == nil && body.Offsets == nil {
		return fault.New(fault.InvalidRequest, `"through" or "offsets" is needed; this route takes %s`, ackExample)
	}
	offsets := make([]int64, len(body.Offsets))
	for i, offset := range body.Offsets {
		if offset == nil { // It would otherwise read as zero.
			return fault.New(fault.InvalidRequest, "the value at /offsets/%d is null, not an offset", i)
		}
		offsets[i] = *offset
	}
	var before int64
	c, _, err := findCursor(r.Context(), b, r.PathValue("name"), body.Topic, body.Partition, body.Epoch)
	if err == nil && body.Through != nil {
		before, err = cursor.Before(*body.Through)
	}
	if err != nil {
		return err
	}
	state, err := b.AckCursor(r.Context(), c, before, offsets, nil)
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]int64{"position": state.Offset, "holes": int64(state.Holes)})
}

// readCursor changes nothing, so a cursor that does not exist yet reads as one at the log start.
func readCursor(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r, "topic", "partition", "from", "max", "wait", "epoch")
	if err != nil {
		return err
	}
	req, partition, err := parseCursorRead(query)
	if err != nil {
		return err
	}
	var epoch *string
	if query.Has("epoch") {
		epoch = new(query.Get("epoch"))
	}
	c, topicID, err := findCursor(r.Context(), b, r.PathValue("name"), query.Get("topic"), partition, epoch)
	if err != nil {
		return err
	}
	batch, err := b.ReadCursor(r.Context(), c, req)
	if err != nil {
		return err
	}
	out := &recordStream{w: w}
	if batch.Epoch != 0 { // Otherwise some node has yet to be upgraded, and would refuse it.
		out.epoch = topicID + "." + strconv.FormatUint(batch.Epoch, 10)
		w.Header().Set(epochHeader, out.epoch)
	}
	if batch.Missed > 0 {
		return fault.New(fault.OffsetOutOfRange,
			"cursor %q missed %d record(s) of %s, which were deleted before it read them; acknowledge through offset %d to go on",
			c.Name, batch.Missed, c.Partition, batch.Next-1)
	}
	_ = out.send(batch.Records) // A client that has gone cannot be told more.
	return nil
}

func parseCursorRead(query url.Values) (req cursor.Request, partition *int32, err error) {
	number := func(name string, bits int, least, fallback int64) int64 {
		if !query.Has(name) {
			return fallback
		}
		n, bad := strconv.ParseInt(query.Get(name), 10, bits)
		if bad != nil || n < least {
			err = errors.Join(err, fault.New(fault.InvalidRequest, "%s=%q is not a whole number from %d up", name, query.Get(name), least))
		}
		return n
	}
	req.From, req.MaxRecords = number("from", 64, 0, 0), int(number("max", 32, 1, cursorRecordsRead))
	if query.Has("partition") {
		partition = new(int32(number("partition", 32, 0, 0)))
	}
	if err == nil && query.Has("wait") {
		if req.Wait, err = settings.ParseDuration(query.Get("wait")); err != nil {
			err = fault.New(fault.InvalidRequest, "wait: %v", err)
		}
	}
	return req, partition, err
}
