package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

// WriteTxnMarkers v1-2, for `kafka-transactions abort`. Coordinators do not use it.

func writeTxnMarkers(c *call, req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) {
	for _, m := range req.Markers {
		marker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				err := c.broker.AbortTxnAt(c.ctx, t.Topic, index, txn.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, m.Committed)
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: txnMarkerCode(err)})
			}
			marker.Topics = append(marker.Topics, topic)
		}
		resp.Markers = append(resp.Markers, marker)
	}
}

func txnMarkerCode(err error) int16 {
	if errors.Is(err, fault.ProducerFenced) {
		return fault.InvalidProducerEpoch.Kafka()
	}
	return errorCode(err)
}
