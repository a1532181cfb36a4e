package protoconv

import (
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/shard"
)

// BackupRequest asks for what base lacks. base may be nil.
func BackupRequest(base *backup.Base) *oncelogv1.BackupRequest {
	if base == nil {
		return &oncelogv1.BackupRequest{}
	}
	earlier := &oncelogv1.EarlierBackup{ClusterId: Text(base.ClusterID)}
	for id, s := range base.Shards {
		earlier.Shards = append(earlier.Shards, &oncelogv1.EarlierShard{Id: uint64(id), Node: int32(s.Node), Index: s.Index})
	}
	for name, sum := range base.Files {
		earlier.Files = append(earlier.Files, &oncelogv1.EarlierFile{Name: Text(name), Size: sum.Size, Sha256: sum.SHA256})
	}
	return &oncelogv1.BackupRequest{Earlier: earlier}
}

// BackupBase returns the earlier backup that a request names, or nil.
func BackupBase(req *oncelogv1.BackupRequest) *backup.Base {
	if req.Earlier == nil {
		return nil
	}
	base := &backup.Base{ClusterID: req.Earlier.ClusterId, Shards: map[shard.ID]backup.BaseShard{}, Files: map[string]backup.Sum{}}
	for _, s := range req.Earlier.Shards {
		base.Shards[shard.ID(s.Id)] = backup.BaseShard{Node: shard.NodeID(s.Node), Index: s.Index}
	}
	for _, f := range req.Earlier.Files {
		base.Files[f.Name] = backup.Sum{Size: f.Size, SHA256: f.Sha256}
	}
	return base
}

// BackupResponse converts a chunk to its message.
func BackupResponse(c backup.Chunk) *oncelogv1.BackupResponse {
	return &oncelogv1.BackupResponse{Name: c.Name, KeptBytes: c.Kept, Data: c.Data, TotalBytes: c.Total}
}

// BackupChunk is the reverse of BackupResponse.
func BackupChunk(m *oncelogv1.BackupResponse) backup.Chunk {
	return backup.Chunk{Name: m.Name, Kept: m.KeptBytes, Data: m.Data, Total: m.TotalBytes}
}
