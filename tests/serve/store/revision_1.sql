-- A store as sayso 0.1.0 wrote it: a job that is done, one cut off, one cancelled and one queued.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE coalitions (
	job VARCHAR(32) NOT NULL, 
	mask BLOB NOT NULL, 
	outcome TEXT NOT NULL, 
	value DOUBLE, 
	PRIMARY KEY (job, mask), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'F0','{"answer":"fern moor stone pine moor pine isle elm"}',1.0);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'E0','{"answer":"loch moor moor reed stone moor heath loch"}',0.345110522700604);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'D0','{"answer":"oak cove isle elm heath bay fern vale"}',1.83407826626963144089e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'C0','{"answer":"isle fern oak reed fern elm bay glen"}',2.35358600978592513719e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'B0','{"answer":"elm dune isle fern moor moor vale cove"}',4.73939342102953187207e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'A0','{"answer":"oak elm bay pine moor stone glen elm"}',5.21277017841681344911e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'90','{"answer":"fern dune moor vale bay pine bay heath"}',3.15493773576975611305e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'80','{"answer":"bay fern elm pine cove stone heath vale"}',3.52800358828732674165e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'70','{"answer":"fern moor reed pine stone isle loch stone"}',6.42443175998361426515e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'60','{"answer":"glen reed isle loch reed stone bay heath"}',1.01630669791126559964e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'50','{"answer":"glen stone glen glen dune stone fern glen"}',1.03555628974247415641e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'40','{"answer":"moor ash loch heath moor reed reed glen"}',2.01993092497918330652e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'30','{"answer":"moor ash glen glen elm elm cove fern"}',2.80080772730214588861e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'20','{"answer":"isle reed loch ash oak heath stone cove"}',1.15215543377931231572e-01);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'10','{"answer":"isle oak cove heath vale reed cove bay"}',4.84048185239073502916e-02);
INSERT INTO "coalitions" VALUES('7d561789b1004dc1952334680dfa09dc',X'00','{"answer":"vale cove heath vale vale ash loch bay"}',0.0);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'E0','{"answer":"fern reed pine heath glen cove glen dune"}',9.99999999999999777955e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'C0','{"answer":"ash reed dune dune ash vale vale bay"}',1.4897765831133696901e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'A0','{"answer":"oak fern vale vale elm loch elm glen"}',1.66765316601565821708e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'80','{"answer":"vale cove reed glen elm moor loch stone"}',2.98971786645061410325e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'60','{"answer":"stone loch moor pine isle cove moor stone"}',1.01630669791126559964e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'40','{"answer":"fern ash vale ash oak pine elm oak"}',1.01630669791126559964e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'20','{"answer":"glen oak elm ash moor dune fern glen"}',4.31613418970751505643e-01);
INSERT INTO "coalitions" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b',X'00','{"answer":"vale cove heath vale vale ash loch bay"}',9.34947749753671647487e-02);
CREATE TABLE documents (
	job VARCHAR(32) NOT NULL, 
	name VARCHAR(16) NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (job, name), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "documents" VALUES('7d561789b1004dc1952334680dfa09dc','request','{"messages":[{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"Où est la gare?"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["user","tool"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('7d561789b1004dc1952334680dfa09dc','setup','{"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"players":[{"kind":"text","message":0,"part":0,"start":0,"end":2,"text":"Où","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":3,"end":6,"text":"est","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":7,"end":9,"text":"la","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":10,"end":15,"text":"gare?","name":null,"also":[]}],"transcripts":[],"answer":{"text":"fern moor stone pine moor pine isle elm","tokens":["fern"," moor"," stone"," pine"," moor"," pine"," isle"," elm"],"ids":[]},"support":null}');
INSERT INTO "documents" VALUES('7d561789b1004dc1952334680dfa09dc','result','{"players":[{"kind":"text","message":0,"part":0,"start":0,"end":2,"text":"Où","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":3,"end":6,"text":"est","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":7,"end":9,"text":"la","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":10,"end":15,"text":"gare?","name":null,"also":[]}],"values":[0.2795648422019615,0.18019961594794565,0.32519153150312263,0.21504401034697018],"low":[0.2795648422019615,0.18019961594794565,0.32519153150312263,0.21504401034697018],"high":[0.2795648422019615,0.18019961594794565,0.32519153150312263,0.21504401034697018],"exact":true,"estimand":"shapley","value":{"name":"tfidf_cosine"},"base_value":0.0,"grand_value":1.0,"answer":"fern moor stone pine moor pine isle elm","answer_tokens":["fern"," moor"," stone"," pine"," moor"," pine"," isle"," elm"],"token_values":null,"texts":["Où est la gare?"],"warnings":[],"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"usage":{"coalitions":16,"evaluations":16,"tokens_computed":0,"tokens_reused":0,"embeddings":0,"replicas":1,"seconds":0.0979981910004426}}');
INSERT INTO "documents" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b','request','{"messages":[{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"cut off early"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["user","tool"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('4c7cc6e4226e45e392a8ffffa0f1145b','setup','{"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"players":[{"kind":"text","message":0,"part":0,"start":0,"end":3,"text":"cut","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":4,"end":7,"text":"off","name":null,"also":[]},{"kind":"text","message":0,"part":0,"start":8,"end":13,"text":"early","name":null,"also":[]}],"transcripts":[],"answer":{"text":"fern reed pine heath glen cove glen dune","tokens":["fern"," reed"," pine"," heath"," glen"," cove"," glen"," dune"],"ids":[]},"support":null}');
INSERT INTO "documents" VALUES('8362070dd17140e2b447c359aa15a177','request','{"messages":[{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"never mind"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["user","tool"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('f2231aef9d744c3da286f2b8c74f5ccf','request','{"messages":[{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"still waiting"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["user","tool"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"seed":0,"max_new_tokens":64}');
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id VARCHAR(32) NOT NULL, 
	model TEXT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	created DOUBLE NOT NULL, 
	done INTEGER NOT NULL, 
	total INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	stalls INTEGER NOT NULL, 
	lease DOUBLE, 
	error TEXT, 
	usage TEXT, 
	estimate TEXT, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'7d561789b1004dc1952334680dfa09dc','mock','done',1.79889312629478263861e+09,16,16,1,0,1.79889314643675923346e+09,NULL,'{"coalitions":16,"evaluations":16,"tokens_computed":0,"tokens_reused":0,"embeddings":0,"replicas":1,"seconds":0.0}',NULL);
INSERT INTO "jobs" VALUES(2,'4c7cc6e4226e45e392a8ffffa0f1145b','mock','running',1.79889312644486808775e+09,8,8,1,0,1.79889314649631547925e+09,NULL,'{"coalitions":8,"evaluations":8,"tokens_computed":0,"tokens_reused":0,"embeddings":0,"replicas":1,"seconds":0.0}',NULL);
INSERT INTO "jobs" VALUES(3,'8362070dd17140e2b447c359aa15a177','mock','cancelled',1.79889312650537347795e+09,0,4,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'f2231aef9d744c3da286f2b8c74f5ccf','mock','queued',1.79889312651578736311e+09,0,4,0,0,NULL,NULL,NULL,NULL);
CREATE INDEX ix_jobs_state ON jobs (state);
COMMIT;
