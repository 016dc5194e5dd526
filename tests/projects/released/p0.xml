<annotation><filename>p0.png</filename><object><name>dog</name><bndbox><xmin>0</xmin><ymin>3</ymin><xmax>21</xmax><ymax>20</ymax></bndbox></object></annotation>
