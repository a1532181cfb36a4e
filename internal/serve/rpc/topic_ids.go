package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func (s idService) CheckTopicIDs(ctx context.Context, req *oncelogv1.CheckTopicIDsRequest) (*oncelogv1.CheckTopicIDsResponse, error) {
	memories, err := s.b.TopicIDs(ctx, req.Topic, req.TopicId, protoconv.IDStrings(req.Ids), false)
	return &oncelogv1.CheckTopicIDsResponse{Ids: protoconv.FromIDMemories(memories)}, err
}

func (s idService) ForgetTopicIDs(ctx context.Context, req *oncelogv1.ForgetTopicIDsRequest) (*oncelogv1.ForgetTopicIDsResponse, error) {
	memories, err := s.b.TopicIDs(ctx, req.Topic, req.TopicId, protoconv.IDStrings(req.Ids), true)
	return &oncelogv1.ForgetTopicIDsResponse{Ids: protoconv.FromIDMemories(memories)}, err
}
