package kafka

import (
	"bytes"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// From Produce v12 on, a transactional batch adds its partition to its transaction. The
// connection's goroutine waits for that, so no batch overtakes another. It adds all the
// partitions that it knows to be coming at once, since each wait takes two syncs.

// joiner returns the producer of a batch that belongs to a transaction of version 2.
func (p *produce) joiner(records []byte) (_ txn.Producer, ok bool) {
	b := batch.Batch(records)
	if p.txnID == nil || p.header.version < produceJoinsFrom || batch.CheckHeader(records) != nil || !b.Transactional() {
		return txn.Producer{}, false
	}
	return txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}, true
}

// join returns once a producer's transaction is open in the partition of the next batch to propose.
func (p *produce) join(machine *partition.Partition, producer txn.Producer) error {
	if machine.InTxn(producer.ID, producer.Epoch) {
		return nil
	}
	if p.joinErr != nil { // One request waits for a failing coordinator only once.
		return p.joinErr
	}
	c := p.conn
	partitions := p.unjoined(nil, producer)
	ahead := produce{conn: c, header: p.header}
	for unread := c.in.unread(); ahead.peek(&unread) && bytes.Equal(ahead.txnID, p.txnID) && ahead.refusal() == nil; {
		partitions = ahead.unjoined(partitions, producer)
	}
	if len(partitions) == 0 { // The begin has just arrived, or the partition has moved.
		return nil
	}
	c.server.broker.Dispatch() // The batches before this one need not wait.
	p.joinErr = c.server.broker.JoinTxn(c.ctx, string(p.txnID), producer, partitions, nil)
	return p.joinErr
}

// unjoined appends the partitions that a producer's batches in p have yet to be proposed to,
// and in which its transaction is not open. It leaves out those that will be refused anyway.
func (p *produce) unjoined(to []broker.Partition, producer txn.Producer) []broker.Partition {
	next := 0
	for i := range p.topics {
		t := &p.topics[i]
		parts := p.partitions[next : next+t.partitions]
		next += t.partitions
		topic, err := p.findTopic(t)
		if err != nil {
			continue
		}
		for j := range parts {
			if sender, ok := p.joiner(parts[j].records); !ok || sender != producer {
				continue
			}
			index := parts[j].index
			if machine, _, err := p.conn.leading(acl.Write, topic, index); err == nil && !machine.InTxn(producer.ID, producer.Epoch) {
				to = append(to, broker.Partition{Topic: topic.Name, Index: index, Shard: topic.Partitions[index]})
			}
		}
	}
	return to
}

// peek decodes into p the frame that starts data, and moves data past it. It reports whether
// that is a whole Produce which can add partitions.
func (p *produce) peek(data *[]byte) bool {
	if len(*data) < prefixBytes || binary.BigEndian.Uint16((*data)[sizeBytes:]) != uint16(kmsg.Produce) {
		return false
	}
	size := int(int32(binary.BigEndian.Uint32(*data)))
	if size < 0 || size > min(len(*data)-sizeBytes, p.conn.server.cfg.RequestBytesMax) {
		return false
	}
	h, body, err := parseHeader(p.header.api, (*data)[sizeBytes:sizeBytes+size])
	*data = (*data)[sizeBytes+size:]
	p.header, p.topics, p.partitions = h, p.topics[:0], p.partitions[:0]
	return err == nil && h.version >= produceJoinsFrom && h.version <= h.api.max && p.decode(body) == nil
}
