package rpc

import (
	"context"

	"connectrpc.com/connect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

type storageService struct{ b *broker.Broker }

func (s storageService) CleanTopic(ctx context.Context, req *oncelogv1.CleanTopicRequest) (*oncelogv1.CleanTopicResponse, error) {
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err != nil {
		return nil, err
	}
	cleaned, err := s.b.Clean(ctx, t, req.DryRun)
	return &oncelogv1.CleanTopicResponse{Partitions: cleanedMessages(cleaned)}, err
}

func (s storageService) EraseKey(ctx context.Context, req *oncelogv1.EraseKeyRequest) (*oncelogv1.EraseKeyResponse, error) {
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err != nil {
		return nil, err
	}
	cleaned, err := s.b.Erase(ctx, t, req.Key, req.DryRun)
	return &oncelogv1.EraseKeyResponse{Partitions: cleanedMessages(cleaned)}, err
}

func cleanedMessages(cleaned []broker.Cleaned) []*oncelogv1.CleanedPartition {
	messages := make([]*oncelogv1.CleanedPartition, len(cleaned))
	for i, c := range cleaned {
		messages[i] = &oncelogv1.CleanedPartition{
			Partition: c.Partition, Start: c.Start, BytesFreed: c.BytesFreed, RecordsRemoved: c.RecordsRemoved,
			DirtyBytes: c.DirtyBytes, HeldBy: protoconv.Text(c.HeldBy), Values: c.Values,
		}
		if c.Tombstone >= 0 {
			messages[i].Tombstone = &c.Tombstone
		}
	}
	return messages
}

func (s storageService) Backup(ctx context.Context, req *oncelogv1.BackupRequest, stream *connect.ServerStream[oncelogv1.BackupResponse]) error {
	return s.b.Backup(ctx, protoconv.BackupBase(req), func(c backup.Chunk) error { return stream.Send(protoconv.BackupResponse(c)) })
}
